package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func table(w io.Writer, rows [][]string) {
	var b bytes.Buffer
	columns := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush()
	for line := range strings.Lines(b.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

func ago(t time.Time) string { return max(0, time.Since(t)).Round(time.Second).String() + " ago" }

func either(is bool, yes, no string) string {
	if is {
		return yes
	}
	return no
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func gap(o cluster.Outcome) string {
	if o.WriteGapMs == 0 {
		return ""
	}
	return fmt.Sprintf("%d ms", o.WriteGapMs)
}

func printJSON[T any](cmd *cobra.Command, value T) error {
	out := json.NewEncoder(cmd.OutOrStdout())
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// say prints a line of a command's result, on stdout.
func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
}

// remark prints a line that is not part of the result, on stderr.
func remark(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintf(cmd.ErrOrStderr(), format+"\n", args...)
}

func terminalWidth(w io.Writer) (width int, ok bool) {
	if f, isFile := w.(*os.File); isFile && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		width, _, _ = term.GetSize(int(f.Fd()))
		return cmp.Or(width, 80), true
	}
	return 0, false
}
