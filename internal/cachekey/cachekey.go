// Package cachekey decides which requests may be given the same response. It turns
// a request into a key and the request that a shared run sees, or says why it may
// share nothing.
//
// The rule is that what a shared run can see is in its key. A request header is in
// the key, or a credential, or hidden from the run, or replaced by a stand-in, or on the
// list of those that describe only the hop or the client program.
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
	Build, Version    string

	CredentialHeaders, KeyHeaders, IgnoreHeaders []string
	CredentialParameters, IgnoreQuery            []string
	IgnoreCookies, SessionCookies                []string
	Languages, HarmlessContext                   []string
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
	// Digest is of Sharing and of the built-in lists.
	Digest Scope
	inKey  kind // the headers that go into a key

	credentialNames, ignoredHeaders, ignoredQuery, ignoredCookies, sessionCookies nameSet
	credentialParameters                                                          map[string]bool
	headers, cookies, parameters                                                  memo[rule]
	languages                                                                     memo[int]
}

// A Scope begins a key. Requests share only within one.
type Scope [16]byte

// Narrow returns a scope of its own for each name.
func (s Scope) Narrow(name string) Scope {
	sum := sha256.Sum256(append(s[:], name...))
	return Scope(sum[:])
}

// keyFormat changes with the layout of a key, and with any rule that the lists do not show.
const keyFormat = 4

var listDigest = Scope{}.Narrow(fmt.Sprint(keyFormat, hopHeaders, idHeaders, hiddenHeaders, credentialHeaders, numberedHeaders, credentialParameters, ignoredCookies))

// New returns a Classifier.
func New(s Settings) *Classifier {
	for _, list := range []*[]string{
		&s.CredentialHeaders, &s.KeyHeaders, &s.IgnoreHeaders, &s.CredentialParameters, &s.IgnoreQuery, &s.IgnoreCookies, &s.SessionCookies, &s.HarmlessContext,
	} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list))) // their order decides nothing
	}
	c := &Classifier{
		Settings: s, Digest: listDigest.Narrow(fmt.Sprintf("%#v", s.Sharing)), inKey: pinned | keyed, credentialParameters: map[string]bool{},
		credentialNames: newNameSet(s.CredentialHeaders), ignoredHeaders: newNameSet(s.IgnoreHeaders),
		ignoredQuery: newNameSet(s.IgnoreQuery), ignoredCookies: newNameSet(ignoredCookies, s.IgnoreCookies), sessionCookies: newNameSet(s.SessionCookies),
	}
	if s.VaryDecides {
		c.inKey = pinned
	}
	for _, name := range slices.Concat(credentialParameters, s.CredentialParameters) {
		c.credentialParameters[string(appendFolded(nil, name))] = true
	}
	c.headers.find, c.cookies.find, c.parameters.find = c.findHeader, c.findCookie, c.findParameter
	c.languages.find = func(line string) int { return bestLanguage(c.Languages, []string{line}) }
	return c
}
