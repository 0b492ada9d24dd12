package cachekey

import (
	"strconv"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// bestLanguage returns the index of the offer that suits an Accept-Language header
// best, or 0. The client's weights decide, and among equal weights its order.
func bestLanguage(offers, lines []string) (best int) {
	bestWeight := 0.0
	for member := range httpcache.Split(lines, ',') {
		tag, parameters, _ := strings.Cut(member, ";")
		weight := weightOf(parameters)
		if weight <= bestWeight {
			continue
		}
		if i := closestOffer(offers, strings.TrimSpace(tag)); i >= 0 {
			best, bestWeight = i, weight
		}
		if bestWeight >= 1 {
			break
		}
	}
	return best
}

// weightOf reads "q=0.8". A weight that cannot be read counts as the least there is, above zero.
func weightOf(parameters string) float64 {
	if parameters == "" {
		return 1
	}
	_, text, _ := strings.Cut(parameters, "=")
	if weight, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && weight >= 0 {
		return weight
	}
	return 0.0001
}

// closestOffer returns the offer of the same language that has most in common with tag, or -1.
// Of "en-US" and "en", the second is closer to "en-GB", since it does not contradict it.
func closestOffer(offers []string, tag string) int {
	language, rest := cutSubtag(tag)
	closest, bestScore := -1, 0
	for i, offer := range offers {
		offered, details := cutSubtag(offer)
		if !strings.EqualFold(offered, language) {
			continue
		}
		score := 0
		for details != "" {
			var subtag string
			if subtag, details = cutSubtag(details); implies(rest, subtag) {
				score += 2
			} else {
				score--
			}
		}
		if closest < 0 || score > bestScore {
			closest, bestScore = i, score
		}
	}
	return closest
}

// implies reports whether some subtags have the wanted one. Browsers name the
// traditional Chinese script by its regions, and sites often by its own name.
func implies(subtags, wanted string) bool {
	for subtags != "" {
		var subtag string
		if subtag, subtags = cutSubtag(subtags); strings.EqualFold(subtag, wanted) || isTraditional(subtag) && isTraditional(wanted) {
			return true
		}
	}
	return false
}

func isTraditional(subtag string) bool {
	return strings.EqualFold(subtag, "Hant") || strings.EqualFold(subtag, "TW") || strings.EqualFold(subtag, "HK") || strings.EqualFold(subtag, "MO")
}

// cutSubtag also takes the underscore of a POSIX locale.
func cutSubtag(tag string) (subtag, rest string) {
	for i := range len(tag) {
		if tag[i] == '-' || tag[i] == '_' {
			return tag[:i], tag[i+1:]
		}
	}
	return tag, ""
}
