package cluster

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Window is when changes may start, such as "Sat 02:00-05:00 UTC" or "Mon-Fri,Sun 22:00-02:00 +01:00".
// The days are those on which it opens, and without any it opens daily. The empty Window is always open.
type Window string

var windowPattern = regexp.MustCompile(`^(?:([a-z, -]+) )?(\d\d?):([0-5]\d) ?- ?(\d\d?):([0-5]\d) ` +
	`(?:utc|(?:utc)?([+-])(0?\d|1[0-4])(?::([0-5]\d))?)$`)

const oneDay = 24 * time.Hour

// schedule is a Window that has been read.
type schedule struct {
	days [7]bool
	// opens is the time since midnight in the window's zone, and ahead is that zone's offset from UTC.
	opens, length, ahead time.Duration
}

func (w Window) parse() (s schedule, err error) {
	bad := fmt.Errorf("the window %s cannot be read", Quote(string(w)))
	m := windowPattern.FindStringSubmatch(strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(string(w)), "–", "-")), " "))
	if m == nil {
		return s, bad
	}
	clock := func(hours, minutes string) time.Duration {
		h, _ := strconv.Atoi(hours)
		m, _ := strconv.Atoi(minutes)
		return time.Duration(h)*time.Hour + time.Duration(m)*time.Minute
	}
	opens, closes := clock(m[2], m[3]), clock(m[4], m[5])
	s.opens, s.length, s.ahead = opens, closes-opens, clock(m[7], m[8])
	if closes < opens {
		s.length += oneDay
	}
	if m[6] == "-" {
		s.ahead = -s.ahead
	}
	var known bool
	s.days, known = parseDays(m[1])
	if !known || opens >= oneDay || closes > oneDay || s.length == 0 {
		return s, bad
	}
	return s, nil
}

func parseDays(list string) (days [7]bool, known bool) {
	if list == "" {
		list = "sun-sat"
	}
	for span := range strings.SplitSeq(list, ",") {
		firstName, lastName, several := strings.Cut(span, "-")
		if !several {
			lastName = firstName
		}
		first, last := weekday(firstName), weekday(lastName)
		if first < 0 || last < 0 {
			return days, false
		}
		for i := range (last-first+7)%7 + 1 {
			days[(first+i)%7] = true
		}
	}
	return days, true
}

// weekday takes a name, or three or more of its first letters. It returns -1 for anything else.
func weekday(name string) time.Weekday {
	name = strings.TrimSpace(name)
	for day := time.Sunday; day <= time.Saturday; day++ {
		if len(name) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), name) {
			return day
		}
	}
	return -1
}

// NextOpen returns now if the window is open, and otherwise when it opens. It fails for one that cannot be read.
func (w Window) NextOpen(now time.Time) (time.Time, error) {
	if w == "" {
		return now, nil
	}
	s, err := w.parse()
	if err != nil {
		return time.Time{}, err
	}
	for day := now.UTC().Add(s.ahead).Truncate(oneDay).Add(-oneDay); ; day = day.Add(oneDay) {
		switch opens := day.Add(s.opens - s.ahead); {
		case !s.days[day.Weekday()]:
		case opens.After(now):
			return opens, nil
		case opens.Add(s.length).After(now):
			return now, nil
		}
	}
}
