package cluster

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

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

// Members writes a number of members.
func Members(n int) string { return counted(int64(n), "member") }

// MoreAgents writes how many agents are lacking.
func MoreAgents(n int) string { return counted(int64(n), "more agent") }

// Keys writes a number of keys.
func Keys[N int | int64](n N) string { return counted(int64(n), "key") }

func counted(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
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

// Stamp writes a time as commands take it.
func Stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// FineStamp is Stamp to the millisecond.
func FineStamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
