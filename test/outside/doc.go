// Package outside tests goccl as users meet it: from programs and modules of their own.
package outside
