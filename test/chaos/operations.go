package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

// operationKind is what the operator asks for in a round.
type operationKind string

const (
	switchover operationKind = "switchover"
	upgrade    operationKind = "upgrade"
	downgrade  operationKind = "downgrade"
	resize     operationKind = "resize"
	restore    operationKind = "restore"
)

// operation picks what the operator does next.
func (tr *trial) operation() (kind operationKind, args []string) {
	versions, choice := etcdtest.V3Versions, tr.rng.IntN(4)
	switch {
	case tr.version < 0:
		tr.version = tr.rng.IntN(len(versions))
		return switchover, []string{"set-version", versions[tr.version]}
	case choice == 0:
		return tr.resize()
	case choice == 1:
		return restore, []string{"restore", "latest", "--yes"}
	}
	return tr.changeVersion()
}

func (tr *trial) resize() (kind operationKind, args []string) {
	tr.size = 8 - tr.size // from 3 to 5, or back
	return resize, []string{"set-members", fmt.Sprint(tr.size)}
}

func (tr *trial) changeVersion() (kind operationKind, args []string) {
	versions := etcdtest.V3Versions
	if tr.version == len(versions)-1 || tr.version > 0 && tr.rng.IntN(3) == 0 {
		tr.version--
		return downgrade, []string{"set-version", versions[tr.version]}
	}
	tr.version++
	return upgrade, []string{"set-version", versions[tr.version]}
}

// operateUnderFaults runs an operation while clients write, and throws faults at it.
func (tr *trial) operateUnderFaults() error {
	api := tr.api()
	before, err := tr.Status()
	if err != nil {
		return err
	}
	kind, args := tr.operation()
	tr.tally["operations: "+string(kind)]++
	tr.tell("%s", strings.Join(args, " "))
	if kind == restore {
		if _, err := tr.Run("backup", "now", "--timeout", "2m"); err != nil {
			return err
		}
	}
	writer, err := tr.Write(api, time.Second)
	if writer != nil {
		defer writer.Stop()
	}
	if err != nil {
		return err
	}
	clients, err := startClients(tr.Cluster, api, fmt.Sprintf("/registry/registers/%d-", tr.round), tr.rng.Uint64())
	defer clients.stop()
	if err != nil {
		return err
	}
	if err := tr.ask(args); err != nil {
		return err
	}
	if err := tr.injectFaults(before); err != nil {
		return err
	}
	if err := tr.converge(kind, before); err != nil {
		return err
	}
	if err := writer.Await(); err != nil {
		return err
	}
	acknowledged, history := writer.Stop().Acknowledged, clients.stop()
	got, err := tr.Read(context.Background(), tr.api())
	if err != nil {
		return err
	}
	// A restore gives up the writes since its backup by design, so only those from before must be there.
	if kind != restore {
		maps.Copy(tr.promised, acknowledged)
		tr.tally["acknowledged writes checked"] += len(acknowledged)
		tr.tally["operations checked for linearizability"] += len(history)
		err = linearizable(history)
	}
	if lost := got.Missing(tr.promised); len(lost) > 0 {
		err = fmt.Errorf("%d acknowledged writes are lost: %s", len(lost), cluster.Some(lost))
	}
	tr.model.forgetPast(time.Now()) // a restore to before now would give up writes that the model does not know
	return errors.Join(err, difference(modelled(got), tr.model.now()))
}

// converge waits until the operation has reached its goal, with no help from the operator.
func (tr *trial) converge(kind operationKind, before cluster.Status) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Second) {
		_, err := tr.Run("wait", "--timeout", "3m")
		s, statusErr := tr.Status()
		if err = errors.Join(err, statusErr); err != nil {
			return err
		}
		if tr.checkReady(s) == nil && (kind != restore || s.Generation > before.Generation) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("it did not reach the desired state: %s; last operation: %+v", s.Reason, s.LastOperation)
		}
	}
}
