package model

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// moduleSet is a list of modules in a quantization_config. An entry is a regular expression after "re:", or else some
// whole words of a path, in which * stands for any text. A module is in the set if it, or one that holds it, matches.
type moduleSet struct {
	dottedWords []string // each has a dot at either end
	patterns    []*regexp.Regexp
}

// withoutLanguageModel drops the word that multimodal models put in their language model's paths, in one of two places.
var withoutLanguageModel = strings.NewReplacer(`language_model\.`, "", "language_model[.]", "", "language_model.", "")

func parseModuleSet(entries []string) (set moduleSet, err error) {
	for _, entry := range entries {
		entry = withoutLanguageModel.Replace(entry)
		expression, isExpression := strings.CutPrefix(entry, "re:")
		switch {
		case isExpression:
			expression = "^(?:" + expression + ")"
		case strings.Contains(entry, "*"):
			words := regexp.QuoteMeta(strings.ReplaceAll(entry, ".*", "*"))
			expression = `(^|\.)` + strings.ReplaceAll(words, `\*`, ".*") + `(\.|$)`
		default:
			set.dottedWords = append(set.dottedWords, "."+entry+".")
			continue
		}

		pattern, err := regexp.Compile(expression)
		if err != nil {
			return set, fmt.Errorf("the pattern %.100q is invalid, or uses a feature such as lookahead that tune lacks", entry)
		}
		set.patterns = append(set.patterns, pattern)
	}
	return set, nil
}

func (s moduleSet) has(module string) bool {
	module = withoutLanguageModel.Replace(module)
	dotted := "." + module + "."
	return slices.ContainsFunc(s.dottedWords, func(words string) bool { return strings.Contains(dotted, words) }) ||
		slices.ContainsFunc(s.patterns, func(p *regexp.Regexp) bool { return p.MatchString(module) })
}
