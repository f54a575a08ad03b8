// Package age lets the suite of promises reach wrap-around without making billions of calls.
package age

// Group sets the counters of a *channel.Group, inside a set-up, so that its call number and its
// packet flags wrap after this many calls. Every rank must do the same. Package channel sets it.
var Group func(group any, calls int) error
