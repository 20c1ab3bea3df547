package adopt

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func joinedMember(change func(*cluster.Record, *cluster.Assignment)) cluster.Local {
	own := cluster.Assignment{Name: "a", Setup: cluster.Setup{Version: cluster.MustVersion("3.6.17")}, Joined: 7}
	r := &cluster.Record{Current: &cluster.Generation{ID: 1, Token: "token", Assignments: []cluster.Assignment{own}}}
	change(r, &r.Current.Assignments[0])
	return cluster.Local{Name: "a", Record: r}
}

func TestEtcdManagerIsNotOfferedAMemberThatMustNotRun(t *testing.T) {
	for name, change := range map[string]func(*cluster.Record, *cluster.Assignment){
		"in an attempt": func(r *cluster.Record, _ *cluster.Assignment) { r.Operation = &cluster.Operation{Generation: 2} },
		"stopped":       func(_ *cluster.Record, own *cluster.Assignment) { own.Stopped = true },
		"on standby":    func(_ *cluster.Record, own *cluster.Assignment) { own.Standby = true },
		"diverged":      func(_ *cluster.Record, own *cluster.Assignment) { own.Diverged = true },
		"joining":       func(_ *cluster.Record, own *cluster.Assignment) { own.State = cluster.Joining },
		"removed":       func(_ *cluster.Record, own *cluster.Assignment) { own.Name = "b" },
	} {
		if state, isAgents := ManagerStateOf(joinedMember(change)); state != nil || !isAgents {
			t.Errorf("%s: got %v, %v", name, state, isAgents)
		}
	}
	frozen := joinedMember(func(*cluster.Record, *cluster.Assignment) {})
	frozen.FrozenIn = 1
	if state, isAgents := ManagerStateOf(frozen); state != nil || !isAgents {
		t.Errorf("before a quorum has saved the end of a freeze: got %v, %v", state, isAgents)
	}
}

func TestAMemberThatJoinedCanBeAdoptedAgain(t *testing.T) {
	dir := t.TempDir()
	state, _ := ManagerStateOf(joinedMember(func(*cluster.Record, *cluster.Assignment) {}))
	testenv.Must(t, os.MkdirAll(filepath.Join(dir, "data", "token.7", "member"), 0o700))
	testenv.Must(t, OfferManagerState(dir, state))
	for _, want := range []cluster.Dir{"token.7", "token", "token"} {
		read, err := ReadManagerState(dir)
		testenv.Must(t, err)
		if read.Dir != want || read.Version != state.Version || !isDir(filepath.Join(dir, "data", string(want), "member")) {
			t.Fatalf("the state says %s at %s, want %s", read.Dir, read.Version, want)
		}
		testenv.Must(t, read.UseTokenAsDir(dir))
	}
	testenv.Must(t, WithdrawManagerState(dir, state))
	if read, err := ReadManagerState(dir); read != nil || err != nil {
		t.Errorf("a state that is out of date stays: %v, %v", read, err)
	}
}

func TestEtcdManagersVersionMayBeAheadOfTheData(t *testing.T) {
	for data, fits := range map[string]bool{"3.0.0": true, "3.5.0": true, "3.7.0": false} {
		m := Member{Manager: true, DataVersion: cluster.MustVersion(data)}
		if err := m.UseVersion(cluster.MustVersion("3.6.17"), "the state names"); (err == nil) != fits {
			t.Errorf("with data of %s: %v", data, err)
		}
	}
}
