package site

import (
	"math/rand/v2"
	"strings"
)

// Languages are those that the site comes in. Its pages differ only in Content-Language.
var Languages = []string{"en", "de"}

// spellings are 120 values of Accept-Language: 24 locales, each in the forms that browsers give it.
var spellings = func() (all []string) {
	for locale := range strings.FieldsSeq(`en-US en-GB de-DE es-ES fr-FR pt-BR zh-CN ja-JP en-CA ru-RU it-IT en-AU
		ko-KR nl-NL pl-PL es-MX tr-TR en-IN de-AT sv-SE id-ID vi-VN de-CH uk-UA`) {
		fill := strings.NewReplacer("LOCALE", locale, "LANGUAGE", locale[:2])
		for _, form := range []string{
			"LOCALE,LANGUAGE;q=0.9", "LOCALE,LANGUAGE;q=0.5", "LOCALE",
			"LOCALE,LANGUAGE;q=0.9,en-US;q=0.8,en;q=0.7", "LANGUAGE,LOCALE;q=0.7,en;q=0.3",
		} {
			all = append(all, fill.Replace(form))
		}
	}
	return all
}()

// spellingOf draws the index of a spelling: the first for 61% of visitors, and the others under Zipf's law.
func spellingOf(rng *rand.Rand) int {
	if rng.Float64() < 0.61 {
		return 0
	}
	return 1 + int(rand.NewZipf(rng, 1.01, 1, uint64(len(spellings)-2)).Uint64())
}
