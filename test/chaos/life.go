package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/testenv"
)

// life is one cluster, from forming on etcd2 to its last round.
type life struct {
	*rig.Cluster
	seed  uint64
	rng   *rand.Rand
	tally map[string]int
	// version is an index into the 3.x versions, or -1 for etcd2.
	version, size int
	// promised is every acknowledged write that has not been restored away.
	promised rig.Data
}

func (l *life) api() cluster.API {
	if l.version < 0 {
		return cluster.V2
	}
	return cluster.V3
}

func (l *life) live(dir string, rounds int) error {
	s3, err := testenv.StartS3(bridge)
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	defer s3.Close()
	if l.Cluster, err = rig.New(rig.Options{Dir: dir, S3: s3}); err != nil {
		return err
	}
	defer l.Close()
	for i := range masters {
		a, err := l.Add()
		if err != nil {
			return err
		}
		a.Address, a.Wrap = address(i), []string{"ip", "netns", "exec", namespace(i)}
	}
	l.version, l.size, l.promised = -1, 3, rig.Data{}
	if err := l.Form(l.size, "2.3.8"); err != nil {
		return err
	}
	for round := range rounds {
		began := time.Now()
		story, err := l.round(round)
		if fmt.Printf("seed %d, round %d, %2.0fs: %s\n", l.seed, round+1, time.Since(began).Seconds(), strings.Join(story, "; ")); err != nil {
			return err
		}
		l.tally["rounds"]++
	}
	return nil
}

// operation picks what the operator does next.
func (l *life) operation() (kind string, args []string) {
	versions, choice := etcdtest.V3Versions, l.rng.IntN(4)
	switch {
	case l.version < 0:
		l.version = l.rng.IntN(len(versions))
		return "switchover", []string{"set-version", versions[l.version]}
	case choice == 0:
		l.size = 8 - l.size
		return "resize", []string{"set-members", fmt.Sprint(l.size)}
	case choice == 1:
		return "restore", []string{"restore", "latest", "--yes"}
	case l.version == len(versions)-1 || l.version > 0 && l.rng.IntN(3) == 0:
		l.version--
		return "downgrade", []string{"set-version", versions[l.version]}
	}
	l.version++
	return "upgrade", []string{"set-version", versions[l.version]}
}

func (l *life) round(round int) (story []string, err error) {
	api := l.api()
	before, err := l.Status()
	if err != nil {
		return nil, err
	}
	kind, args := l.operation()
	l.tally[kind+"s"]++
	story = []string{strings.Join(args, " ")}
	if kind == "restore" {
		if _, err := l.Run("backup", "now", "--timeout", "2m"); err != nil {
			return story, err
		}
	}
	writer, err := l.Write(api, time.Second)
	defer writer.Stop()
	if err != nil {
		return story, err
	}
	clients, err := startClients(l.Cluster, api, fmt.Sprintf("/registry/registers/%d-", round), l.rng.Uint64())
	defer clients.stop()
	if err != nil {
		return story, err
	}
	if _, err := l.Run(append(args, "--no-wait")...); err != nil {
		return story, err
	}
	faults, err := l.strike(before)
	if story = append(story, faults...); err != nil {
		return story, err
	}
	if err := l.converge(kind, before); err != nil {
		return story, err
	}
	if err := writer.Await(); err != nil {
		return story, err
	}
	acknowledged, history := writer.Stop().Acknowledged, clients.stop()
	got, err := l.Read(context.Background(), l.api())
	if err != nil {
		return story, err
	}
	// A restore gives up the writes since its backup by design, so only those from before must be there.
	if kind != "restore" {
		maps.Copy(l.promised, acknowledged)
		l.tally["acknowledged writes checked"] += len(acknowledged)
		l.tally["operations checked for linearizability"] += len(history)
		err = linearizable(history)
	}
	if lost := got.Missing(l.promised); len(lost) > 0 {
		err = fmt.Errorf("%d acknowledged writes are lost: %s", len(lost), cluster.Some(lost))
	}
	return story, err
}

// strike throws a few faults into the seconds that an operation takes, and then heals them all.
func (l *life) strike(before cluster.Status) (story []string, err error) {
	var paused []int
	wiped := false
	time.Sleep(time.Duration(l.rng.IntN(1000)) * time.Millisecond)
	for range 1 + l.rng.IntN(3) {
		time.Sleep(time.Duration(l.rng.IntN(1500)) * time.Millisecond)
		name, other := before.Members[l.rng.IntN(len(before.Members))].Name, l.rng.IntN(masters)
		if l.rng.IntN(2) == 0 {
			name = before.Leader
		}
		victim, fault := l.Agent(name), ""
		i := slices.Index(l.Agents, victim)
		switch choice := l.rng.IntN(7); {
		case choice == 0:
			fault = "SIGSTOP"
			if victim.Running() {
				for _, pid := range append(victim.Etcds(), victim.PID()) {
					paused = append(paused, pid)
					_ = syscall.Kill(pid, syscall.SIGSTOP)
				}
			}
		case choice == 1:
			fault = "partition"
			for j := range masters {
				if j != i {
					err = errors.Join(err, deafen(i, j), deafen(j, i))
				}
			}
		case choice == 2:
			fault, err = "one-way partition", errors.Join(err, deafen(i, (i+1+other%(masters-1))%masters))
		case choice == 3:
			fault = "store outage"
			l.S3.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				testenv.Refuse(w, http.StatusServiceUnavailable, "SlowDown")
			})
		case choice == 4 && !wiped: // a second would lose quorum for good
			fault, wiped, err = "wiped disk", true, errors.Join(err, victim.Wipe())
		default:
			fault = "SIGKILL"
			victim.Kill()
		}
		l.tally["faults: "+fault]++
		story = append(story, fault+" "+string(name))
	}
	time.Sleep(time.Duration(500+l.rng.IntN(4000)) * time.Millisecond)
	l.S3.Intercept(nil)
	for _, a := range l.Agents {
		if a.Running() {
			for _, pid := range append(a.Etcds(), a.PID()) {
				if slices.Contains(paused, pid) {
					_ = syscall.Kill(pid, syscall.SIGCONT)
				}
			}
		}
		err = errors.Join(err, a.Start())
	}
	return story, errors.Join(err, mendNetwork())
}

// converge has the operator do nothing but wait.
func (l *life) converge(kind string, before cluster.Status) error {
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(time.Second) {
		_, err := l.Run("wait", "--timeout", "3m")
		s, statusErr := l.Status()
		if err = errors.Join(err, statusErr); err != nil {
			return err
		}
		if s.Phase == cluster.Ready && len(s.Members) == l.size && s.Version.String() == etcdtest.V3Versions[l.version] && (kind != "restore" || s.Generation > before.Generation) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("it came to rest short of the wish: %s; last operation: %+v", s.Reason, s.LastOperation)
		}
	}
}
