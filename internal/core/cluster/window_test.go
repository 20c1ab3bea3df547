package cluster

import (
	"testing"
	"time"
)

func TestWhenAWindowOpens(t *testing.T) {
	const layout = "Mon 2 15:04"
	at := func(day, hour, minute int) time.Time { return time.Date(2030, 1, day, hour, minute, 0, 0, time.UTC) } // the 5th is a Saturday
	for _, c := range []struct {
		window Window
		now    time.Time
		want   string
	}{
		{"", at(1, 9, 0), "Tue 1 09:00"},
		{"Sat 02:00-05:00 UTC", at(1, 9, 0), "Sat 5 02:00"},
		{"Sat 02:00-05:00 UTC", at(5, 2, 0), "Sat 5 02:00"},
		{"Sat 02:00-05:00 UTC", at(5, 4, 59), "Sat 5 04:59"},
		{"Sat 02:00-05:00 UTC", at(5, 5, 0), "Sat 12 02:00"},
		{" saturday  2:00 – 5:00 utc ", at(1, 9, 0), "Sat 5 02:00"},
		{"02:00-05:00 UTC", at(1, 9, 0), "Wed 2 02:00"},
		{"Fri 22:00-02:00 UTC", at(5, 1, 0), "Sat 5 01:00"},
		{"Sat-Mon 00:00-24:00 UTC", at(7, 23, 59), "Mon 7 23:59"},
		{"Sat-Mon, Thu 00:00-24:00 UTC", at(8, 0, 0), "Thu 10 00:00"},
		{"Sat 02:00-05:00 +05:30", at(1, 9, 0), "Fri 4 20:30"},
		{"Sat 22:00-23:00 UTC-8", at(6, 6, 30), "Sun 6 06:30"},
	} {
		if got, err := c.window.NextOpen(c.now); err != nil || got.Format(layout) != c.want {
			t.Errorf("at %s, %q opens at %s (%v), want %s", c.now.Format(layout), c.window, got.Format(layout), err, c.want)
		}
	}
	for _, bad := range []Window{
		"Sat", "Sat 02:00-05:00", "Sat 02:00-05:00 CET", "Sa 02:00-05:00 UTC", "Sat, 02:00-05:00 UTC", "Sat 02:00-02:00 UTC",
		"24:00-02:00 UTC", "02:00-24:01 UTC", "02:60-03:00 UTC", "02:00-03:00 +15",
	} {
		if got, err := bad.NextOpen(at(1, 0, 0)); err == nil {
			t.Errorf("%q was taken to open at %s", bad, got)
		}
	}
}

func FuzzWindow(f *testing.F) {
	f.Add("Mon-Fri,Sun 22:00-02:00 +01:00", uint32(1_900_000_000))
	f.Fuzz(func(t *testing.T, text string, seconds uint32) {
		now := time.Unix(int64(seconds), 0)
		opens, err := Window(text).NextOpen(now)
		if err != nil {
			return
		}
		if again, _ := Window(text).NextOpen(opens); opens.Before(now) || opens.Sub(now) > 7*oneDay || !again.Equal(opens) {
			t.Fatalf("at %s, %q opens at %s, and then at %s", now, text, opens, again)
		}
	})
}
