// Package cachekey decides which requests may be given the same response. It turns
// a request into a key and the request that a shared run sees, or says why it may
// share nothing.
//
// The rule is that what a shared run can see is in its key. A request header is in
// the key, or a credential, or hidden from the run, or on the list of those that
// describe only the hop or the client program.
package cachekey

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
)

// An Audience is who may be given the same response. Package middleware describes them.
type Audience uint8

// The audiences. The zero value is none.
const (
	Public Audience = iota + 1
	PerUser
	PerUserOrPublic
	Everyone
)

// Sharing holds the settings that decide who shares. They are part of every key.
type Sharing struct {
	Audience Audience
	// Stores is false where responses only go to followers.
	Stores bool
	// VaryDecides leaves unknown headers out of the key, as RFC 9111 does.
	VaryDecides       bool
	Compress, HeedCDN bool
	Version           string

	CredentialHeaders, KeyHeaders, IgnoreHeaders []string
	IgnoreQuery, IgnoreCookies, SessionCookies   []string
}

// Settings are all that a Classifier needs.
type Settings struct {
	Sharing
	User        func(*http.Request) string // nil but for the per-user audiences
	AllowReload bool
	MaxKey      int
}

// A Classifier classifies requests under one set of Settings.
type Classifier struct {
	Settings
	digest [digestSize]byte // of Sharing and of the built-in lists
	inKey  kind             // the headers that go into a key

	credentialNames, ignoredHeaders, ignoredQuery, ignoredCookies, sessionCookies nameSet
	headers, cookies                                                              memo
}

const digestSize = 16

// keyFormat changes with the layout of a key, and with any rule that the lists do not show.
const keyFormat = 3

var listDigest = sha256.Sum256(fmt.Append(nil, keyFormat, hopHeaders, hiddenHeaders, credentialHeaders, usualHeaders, targetHeaders, ignoredCookies))

// New returns a Classifier.
func New(s Settings) *Classifier {
	for _, list := range []*[]string{&s.CredentialHeaders, &s.KeyHeaders, &s.IgnoreHeaders, &s.IgnoreQuery, &s.IgnoreCookies, &s.SessionCookies} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list))) // their order decides nothing
	}
	sum := sha256.Sum256(fmt.Appendf(listDigest[:], "%#v", s.Sharing))
	c := &Classifier{
		Settings: s, digest: [digestSize]byte(sum[:]), inKey: pinned | keyed,
		credentialNames: newNameSet(s.CredentialHeaders), ignoredHeaders: newNameSet(s.IgnoreHeaders),
		ignoredQuery: newNameSet(s.IgnoreQuery), ignoredCookies: newNameSet(ignoredCookies, s.IgnoreCookies), sessionCookies: newNameSet(s.SessionCookies),
	}
	if s.VaryDecides {
		c.inKey = pinned
	}
	c.headers.find, c.cookies.find = c.findHeader, c.findCookie
	return c
}
