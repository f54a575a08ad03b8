// Package bench times goccl's collectives and checks their results. It has nccl-tests' sizes and
// table, and a JSON form for scripts.
package bench
