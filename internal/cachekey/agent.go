package cachekey

import (
	"bytes"
	"net/http"
	"strings"
)

func isProbe(agent []string) bool {
	if len(agent) == 0 || strings.HasPrefix(agent[0], "Mozilla/") {
		return false
	}
	for _, prefix := range probes {
		if len(agent[0]) >= len(prefix) && strings.EqualFold(agent[0][:len(prefix)], prefix) {
			return true
		}
	}
	return false
}

// deviceOf returns the class of device that sent a request. Sites choose a layout by
// that, and seldom say so in Vary. Some take a tablet for a phone and some do not, so it is
// a class of its own. So is a crawler that plays a phone.
func deviceOf(h http.Header) string {
	var buf [192]byte
	agent := buf[:0]
	if lines := h["User-Agent"]; len(lines) > 0 {
		agent = append(agent, lines[0]...)
	}
	for i := range agent {
		agent[i] |= 0x20 // lower case, for letters
	}
	has := func(word string) bool { return bytes.Contains(agent, []byte(word)) }
	hint := h["Sec-Ch-Ua-Mobile"]
	phone := has("mobi") || has("iphone") || len(hint) > 0 && hint[0] == "?1"
	crawler := has("bot") || has("crawl") || has("spider") || has("slurp") || has("externalhit")
	switch {
	case phone && crawler:
		return "phone crawler"
	case has("ipad"), has("tablet"), has("android") && !phone:
		return "tablet"
	case phone:
		return "phone"
	case crawler:
		return "crawler"
	}
	return "other"
}
