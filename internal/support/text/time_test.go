package text

import (
	"strings"
	"testing"
	"time"
)

var noonInOslo = time.Date(2026, 3, 1, 12, 0, 0, 0, time.FixedZone("CET", 3600))

func TestTime(t *testing.T) {
	for typed, want := range map[string]string{
		"2026-03-01T10:02:00Z":            "2026-03-01T10:02:00Z",
		"2026-03-01t10:02:00.25z":         "2026-03-01T10:02:00.25Z",
		"\t2026-03-01  10:02:00+02:00\r":  "2026-03-01T08:02:00Z",
		"\ufeff2026-03-01\u00a010:02:00Z": "2026-03-01T10:02:00Z",
		"10m":                             "2026-03-01T10:50:00Z",
		"2H30M":                           "2026-03-01T08:30:00Z",
		"1d1.5s":                          "2026-02-28T10:59:58.5Z",
		"0s":                              "2026-03-01T11:00:00Z",
	} {
		if got, err := Time(typed, noonInOslo); err != nil || got.Format(time.RFC3339Nano) != want {
			t.Errorf("%q gives %v and %v, want %s", typed, got, err, want)
		}
	}
	for typed, want := range map[string]string{
		"2026-03-01 10:02:00.5": "2026-03-01T10:02:00.5Z for UTC, or 2026-03-01T10:02:00.5+01:00 for this machine",
		"":                      "not a time", "noon": "not a time", "10": "not a time", "0": "not a time", "-10m": "not a time",
		"2026-03-01": "not a time", "2026-02-30T10:02:00Z": "not a time", "0001-01-01T00:00:00Z": "not a time",
		"9999d2562047h": "not a time",
	} {
		if got, err := Time(typed, noonInOslo); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v and %v, want a refusal with %q", typed, got, err, want)
		}
	}
}

func FuzzTime(f *testing.F) {
	f.Add("2026-03-01 10:02:00.5+02:00")
	f.Add("1d2h30m")
	f.Fuzz(func(t *testing.T, typed string) {
		got, err := Time(typed, noonInOslo)
		if err == nil && (got.IsZero() || got.After(noonInOslo) && !strings.Contains(Decode([]byte(typed)), ":")) {
			t.Fatalf("%q gives %v", typed, got)
		}
	})
}
