package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"
)

// figure is one line of the result.
type figure struct {
	name, unit string
	samples    []float64
	target     target
}

// target bounds a figure's median, or with a baseline, the ratio of the two medians. Zero is no bound.
type target struct {
	baseline    string
	most, least float64
	// never holds every sample to zero.
	never bool
}

func never() target                         { return target{never: true} }
func atMost(bound float64) target           { return target{most: bound} }
func times(bound float64, of string) target { return target{baseline: of, most: bound} }

type results struct{ figures []*figure }

func (r *results) find(name string) *figure {
	if i := slices.IndexFunc(r.figures, func(f *figure) bool { return f.name == name }); i >= 0 {
		return r.figures[i]
	}
	return nil
}

func (r *results) note(name string, value float64, unit string, t target) {
	if r.find(name) == nil {
		r.figures = append(r.figures, &figure{name: name, unit: unit, target: t})
	}
	r.find(name).samples = append(r.find(name).samples, value)
}

func (r *results) noteTime(name string, value time.Duration, t target) {
	r.note(name, float64(value.Milliseconds()), "ms", t)
}

func (f *figure) median() float64 {
	slices.Sort(f.samples)
	n := len(f.samples)
	return (f.samples[(n-1)/2] + f.samples[n/2]) / 2
}

func (r *results) print() {
	fmt.Printf("\n%d cores, shared by three masters, their clients and the S3 server\n\n", runtime.NumCPU())
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "FIGURE\tRUNS\tMEDIAN\tRANGE\tRATIO\tTARGET\t")
	for _, f := range r.figures {
		median := f.median()
		judged, unit, ratio, verdict := median, " "+f.unit, "", ""
		if baseline := r.find(f.target.baseline); baseline != nil {
			judged, unit = median/baseline.median(), "x"
			ratio = fmt.Sprintf("%.3gx %s", judged, baseline.name)
		}
		word := map[bool]string{true: "met", false: "MISSED"}
		switch {
		case f.target.baseline != "" && ratio == "": // that case was left out
		case f.target.never:
			verdict = "never\t" + word[slices.Max(f.samples) == 0]
		case f.target.most > 0:
			verdict = fmt.Sprintf("at most %.5g%s\t%s", f.target.most, unit, word[judged <= f.target.most])
		case f.target.least > 0:
			verdict = fmt.Sprintf("at least %.3g%s\t%s", f.target.least, unit, word[judged >= f.target.least])
		}
		fmt.Fprintf(w, "%s\t%d\t%s %s\t%s to %s\t%s\t%s\n",
			f.name, len(f.samples), short(median), f.unit, short(f.samples[0]), short(slices.Max(f.samples)), ratio, verdict)
	}
	_ = w.Flush()
}

func short(value float64) string {
	if value < 10 {
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprintf("%.0f", value)
}
