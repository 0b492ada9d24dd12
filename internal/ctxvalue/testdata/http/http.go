// Package http stands for a program's own package of that name.
package http

type contextKey struct{ name string }

// UserKey has a type that %T prints as it does net/http's keys.
var UserKey = &contextKey{"user"}
