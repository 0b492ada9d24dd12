package cachekey

import (
	"strconv"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// languageOf is bestLanguage among the Languages. Most requests spell the header in one of a few ways.
func (c *Classifier) languageOf(lines []string) int {
	if len(lines) == 1 {
		return c.languages.of(lines[0])
	}
	return bestLanguage(c.Languages, lines)
}

// bestLanguage returns the index of the offer that suits an Accept-Language header
// best, or 0. The client's weights decide, and among equal weights its order.
func bestLanguage(offers, lines []string) (best int) {
	bestWeight, bestAgrees := 0.0, false
	for member := range httpcache.Split(lines, ',') {
		tag, parameters, _ := strings.Cut(member, ";")
		weight := weightOf(parameters)
		i, agrees := closestOffer(offers, strings.TrimSpace(tag))
		if i < 0 || weight == 0 {
			continue
		}
		better := weight > bestWeight
		// For "en-CA, en-US;q=0.9", the offer "en-US" is better than "en-GB".
		if bestWeight > 0 && agrees != bestAgrees && sameLanguage(offers[i], offers[best]) {
			better = agrees
		}
		if better {
			best, bestAgrees = i, agrees
		}
		if bestWeight = max(bestWeight, weight); bestWeight >= 1 && bestAgrees {
			break
		}
	}
	return best
}

func sameLanguage(a, b string) bool {
	a, _ = cutSubtag(a)
	b, _ = cutSubtag(b)
	return strings.EqualFold(a, b)
}

// weightOf reads "q=0.8". A weight that cannot be read counts as the least there is, above zero.
func weightOf(parameters string) float64 {
	if parameters == "" {
		return 1
	}
	_, text, _ := strings.Cut(parameters, "=")
	if weight, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && weight >= 0 {
		return min(weight, 1)
	}
	return 0.0001
}

// closestOffer returns the offer of the same language that has most in common with tag, or -1.
// Of "en-US" and "en", only the second agrees with "en-GB", since it names no other region.
func closestOffer(offers []string, tag string) (closest int, agrees bool) {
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
			switch subtag, details = cutSubtag(details); {
			case hasSubtag(rest, subtag):
				score += 3
			case strings.EqualFold(language, "zh") && isTraditional(subtag) == isTraditional(rest):
				score += 2
			default:
				score--
			}
		}
		if closest < 0 || score > bestScore {
			closest, bestScore = i, score
		}
	}
	return closest, bestScore >= 0
}

func hasSubtag(subtags, wanted string) bool {
	for subtags != "" {
		var subtag string
		if subtag, subtags = cutSubtag(subtags); strings.EqualFold(subtag, wanted) {
			return true
		}
	}
	return false
}

// isTraditional reports which script the subtags of "zh" stand for. Browsers name it by a region, and sites often by its own name.
func isTraditional(subtags string) bool {
	first, _ := cutSubtag(subtags)
	return hasSubtag("Hant-TW-HK-MO", first)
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
