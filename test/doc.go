// Package test holds the tests that span packages or processes. See docs/testing.md.
package test
