// Package transport finds a job's nodes, and moves descriptors and data between its ranks.
package transport
