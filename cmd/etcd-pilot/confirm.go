package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func yesFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("yes", "y", false, "go ahead without asking")
}

func canAsk() bool { return term.IsTerminal(int(os.Stdin.Fd())) }

// confirmOnTerminal is confirm for a command that loses no data. Without a terminal, it goes ahead and prints nothing.
func confirmOnTerminal(cmd *cobra.Command, yes bool, consequence string) error {
	if yes || !canAsk() {
		return nil
	}
	return confirm(cmd, false, consequence)
}

// confirm prints the consequence of a command and, unless yes is set, asks whether to go ahead.
func confirm(cmd *cobra.Command, yes bool, consequence string) error {
	remark(cmd, "%s", consequence)
	if yes {
		return nil
	}
	if !canAsk() {
		return errors.New("there is no terminal to ask on, and nothing was done: add --yes to go ahead")
	}
	fmt.Fprint(cmd.ErrOrStderr(), `Type "yes" to go ahead: `)
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-cmd.Context().Done():
	case answer := <-typed:
		if answer == "yes" || answer == "y" {
			return nil
		}
	}
	return errors.New("nothing was done")
}
