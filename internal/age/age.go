// Package age lets the suite of promises reach wrap-around without making billions of calls.
package age

// Group sets the counters of a *channel.Group, inside a set-up, so that its call number wraps after
// this many calls, and its packet flags after this many flags; 0 is a new group's. Every rank must
// do the same. Package channel sets it.
var Group func(group any, calls, flags int) error
