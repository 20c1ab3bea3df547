package text

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	// age is a duration that may begin with days, which Go's durations lack.
	age = regexp.MustCompile(`^(?:(\d{1,4})d)?(\d.*[a-z])?$`)

	errNotTime = errors.New("is not a time: give one with its zone, such as 2026-01-02T03:04:05Z, or an age, such as 10m or 2h30m")
)

// Time reads a time that a person typed: RFC 3339, the same with a space for the T, or an age, which is counted back
// from now. The error continues a sentence that begins with what was typed.
func Time(typed string, now time.Time) (time.Time, error) {
	typed = strings.Join(strings.Fields(Decode([]byte(typed))), " ")
	if ago, ok := parseAge(strings.ToLower(typed)); ok {
		return now.Add(-ago).UTC(), nil
	}
	stamp := strings.Replace(strings.ToUpper(typed), " ", "T", 1)
	if t, err := time.Parse(time.RFC3339, stamp); err == nil && t.Unix() > 0 {
		return t.UTC(), nil
	}
	local, err := time.ParseInLocation("2006-01-02T15:04:05", stamp, now.Location())
	if err != nil {
		return time.Time{}, errNotTime
	}
	return time.Time{}, fmt.Errorf("has no zone: write %sZ for UTC, or %[1]s%s for this machine's time", stamp, local.Format("-07:00"))
}

func parseAge(typed string) (time.Duration, bool) {
	const century = 100 * 365 * 24 * time.Hour
	parts := age.FindStringSubmatch(typed)
	if parts == nil || typed == "" {
		return 0, false
	}
	days, _ := strconv.Atoi(parts[1])
	rest, err := time.ParseDuration("0s" + parts[2])
	return time.Duration(days)*24*time.Hour + rest, err == nil && rest < century
}
