package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

var recoverCommand = regexp.MustCompile(`etcd-pilot (recover( --gone [a-z,-]+)?)`)

// cause recognises the status that a round expects before it recovers. The status also advises recover while members
// are merely starting, which does not count.
type cause func(cluster.Status) bool

func rewoundDisks(s cluster.Status) bool { return s.Code == cluster.CodeDisksRewound }

func wipedDisks(s cluster.Status) bool {
	return s.Code == cluster.CodeDisksBlank || strings.Contains(s.Reason, "it has no data")
}

// awaitAdviceToRecover returns the command that the status spells out. A cluster that is ready instead has failed.
func (tr *trial) awaitAdviceToRecover(since time.Time, expected cause) (args []string, err error) {
	s, err := tr.awaitStatus(since, func(s cluster.Status) error {
		if s.Phase == cluster.Ready {
			return permanent{fmt.Errorf("it is ready without its data: %s", s.Reason)}
		}
		stopped, allReachable := s.Phase == cluster.Blocked || s.Phase == cluster.Down, !strings.Contains(s.Reason, "is unreachable")
		if !stopped || !allReachable || !expected(s) || !recoverCommand.MatchString(s.Reason) {
			return fmt.Errorf("it does not ask for recover for the expected cause, but is %s (%s): %s", s.Phase, s.Code, s.Reason)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return append(strings.Fields(recoverCommand.FindStringSubmatch(s.Reason)[1]), "--yes"), nil
}

// startAndRecover starts the agents, runs the recover that the status then asks for, and returns what that printed.
func (tr *trial) startAndRecover(why cause) (said string, err error) {
	args, err := tr.startWithoutData(why)
	if err != nil {
		return "", err
	}
	tr.tell("%s", strings.Join(args, " "))
	tr.tally["recoveries"]++
	return tr.Run(append(args, "--timeout", patience.String())...)
}

// startWithoutData starts agents whose disks lack acknowledged writes. They must ask for recover, and never be ready.
func (tr *trial) startWithoutData(why cause) (recoverArgs []string, err error) {
	since := time.Now()
	neverReady := tr.watchStatus(func(s cluster.Status) error {
		if s.Phase == cluster.Ready {
			return fmt.Errorf("it was ready at %s without its data: %s", cluster.FineStamp(s.UpdatedAt), s.Reason)
		}
		return nil
	})
	if err = tr.startAll(); err == nil {
		recoverArgs, err = tr.awaitAdviceToRecover(since, why)
	}
	return recoverArgs, cmp.Or(neverReady(), err)
}
