// Command bench measures real agents and etcd, with TLS and 30 ms added to every S3 request, and prints each figure beside its target.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/testenv"
)

// bench is one case's run: a cluster of its own, and where its figures go.
type bench struct {
	*rig.Cluster
	ctx     context.Context
	scale   int
	figures *[]*figure
}

// figure is one line of the result. A target of zero is none.
type figure struct {
	name, unit string
	target     float64
	samples    []float64
}

func (b *bench) note(name string, value float64, unit string, target float64) {
	i := slices.IndexFunc(*b.figures, func(f *figure) bool { return f.name == name })
	if i < 0 {
		i, *b.figures = len(*b.figures), append(*b.figures, &figure{name: name, unit: unit, target: target})
	}
	(*b.figures)[i].samples = append((*b.figures)[i].samples, value)
}

func (b *bench) noteTime(name string, value, target time.Duration) {
	b.note(name, float64(value.Milliseconds()), "ms", float64(target.Milliseconds()))
}

// check ends the benchmark: a figure from a run that went wrong means nothing.
func check(err error) {
	if err != nil {
		panic(failed{err})
	}
}

type failed struct{ error }

func checked[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	runs, scale := flag.Int("runs", 3, "how often to run each case"), flag.Int("scale", 1, "multiplies the number of keys")
	only := flag.String("only", "", "a pattern for the cases to run: switchover, backup, hop, healing, idle")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var figures []*figure
	var err error
	for _, c := range cases {
		for run := 0; run < *runs && err == nil && regexp.MustCompile(*only).MatchString(c.name); run++ {
			fmt.Fprintf(os.Stderr, "%s, run %d of %d\n", c.name, run+1, *runs)
			err = runCase(ctx, c.run, *scale, &figures)
		}
	}
	stop()
	report(figures)
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runCase(ctx context.Context, run func(*bench), scale int, figures *[]*figure) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			f, ours := fault.(failed)
			if err = f.error; !ours {
				panic(fault)
			}
		}
	}()
	dir := checked(os.MkdirTemp("", "etcd-pilot-bench-"))
	defer os.RemoveAll(dir)
	s3 := checked(testenv.StartS3("127.0.0.1"))
	defer s3.Close()
	s3.Delay(s3Delay)
	c := checked(rig.New(rig.Options{Dir: dir, S3: s3, Flags: []string{"--etcd-flag", "quota-backend-bytes=8589934592"}}))
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()
	run(&bench{c, ctx, scale, figures})
	return ctx.Err()
}

func report(figures []*figure) {
	fmt.Printf("\n%d cores, shared by three masters, their clients and the S3 server\n\n", runtime.NumCPU())
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "FIGURE\tMEDIAN\tRANGE\tTARGET\t")
	for _, f := range figures {
		slices.Sort(f.samples)
		n := len(f.samples)
		median, verdict := (f.samples[(n-1)/2]+f.samples[n/2])/2, ""
		if f.target > 0 {
			verdict = fmt.Sprintf("%g %s\t%s", f.target, f.unit, map[bool]string{true: "met", false: "MISSED"}[median <= f.target])
		}
		fmt.Fprintf(w, "%s\t%.5g %s\t%.5g to %.5g\t%s\n", f.name, median, f.unit, f.samples[0], f.samples[n-1], verdict)
	}
	_ = w.Flush()
}
