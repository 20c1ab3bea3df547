package cluster

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Name identifies an agent and its etcd member.
type Name string

// A name ends up in hosts files, DNS, store keys and etcd's flags, so it must be inert in all of them.
var namePattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)

// ParseName checks that text can serve as a member's name.
func ParseName(text string) (Name, error) {
	if !namePattern.MatchString(text) || strings.Contains(text, "..") {
		return "", fmt.Errorf("%s cannot be a member name: use up to 63 letters, digits, hyphens and dots, "+
			"beginning and ending with a letter or digit", Quote(text))
	}
	return Name(text), nil
}

// Quote makes outside text safe and short enough for a one-line message.
func Quote(text string) string {
	const most = 120
	if runes := []rune(text); len(runes) > most {
		text = string(runes[:most]) + "…"
	}
	return strconv.Quote(text)
}

// Plain returns outside text whole, and in quotes only if a terminal would not show it as it is.
func Plain(text string) string {
	if quoted := strconv.Quote(text); quoted[1:len(quoted)-1] != text {
		return quoted
	}
	return text
}

// List writes names as a person would: "a", "a and b", "a, b and c".
func List[S ~string](names []S) string {
	var b strings.Builder
	for i, name := range names {
		switch {
		case i > 0 && i == len(names)-1:
			b.WriteString(" and ")
		case i > 0:
			b.WriteString(", ")
		}
		b.WriteString(string(name))
	}
	return b.String()
}

// Size writes a number of bytes as a person would.
func Size(bytes int64) string {
	value, unit := float64(bytes), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value >= 1024 {
			value, unit = value/1024, next
		}
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + unit
}

// Some is List, cut short after five.
func Some[S ~string](names []S) string {
	const most = 5
	if len(names) > most {
		names = append(names[:most:most], S(fmt.Sprintf("%d more", len(names)-most)))
	}
	return List(names)
}
