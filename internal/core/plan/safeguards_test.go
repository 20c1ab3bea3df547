package plan

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const firstDir = cluster.Dir("u-g1-t1")

// scene is a leader's view that a test plays forward step by step.
type scene struct {
	*cluster.View
	t *testing.T
}

// newScene is [steady], with etcd's member list: a to c have the IDs 1 to 3.
func newScene(t *testing.T, at string) scene {
	s := scene{steady(at), t}
	list := []cluster.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}}
	for _, m := range list {
		s.edit(m.Name, func(u *cluster.Instance) { u.Health.ID, u.Health.Members = m.ID, list })
		s.reportOf(m.Name).Versions = cluster.Versions{version(at), version("3.6.17"), version("3.4.16")}
	}
	s.Work.SurveyOf.Generation = 1
	return s
}

func (s scene) reportOf(name cluster.Name) *cluster.Report { return newPlanner(s.View).report(name) }

func (s scene) edit(name cluster.Name, change func(*cluster.Instance)) {
	u := s.reportOf(name).Instances.Get(firstDir)
	change(&u)
	s.reportOf(name).Instances.Set(firstDir, u)
}

func (s scene) wait(d time.Duration) {
	s.Now = s.Now.Add(d)
	Observe(s.View)
}

// step takes the next step, and has every agent save the record that it writes.
func (s scene) step() Step {
	step := Next(s.View)
	if step.Save != nil {
		s.Local = *step.Save
	}
	if step.Swap != nil {
		s.save(step.Swap)
	}
	Took(s.View, step)
	Observe(s.View)
	return step
}

func (s scene) save(r *cluster.Record) {
	s.Local.Record, s.Local.MayCommit, s.Stored.Edition = r, false, r.Edition()
	for i := range s.Peers {
		s.Peers[i].Saved = r.Edition()
	}
	Observe(s.View)
}

// says takes the next step, which must have a code and a phase.
func (s scene) says(code cluster.Code, phase cluster.Phase) Step {
	s.t.Helper()
	step := s.step()
	if step.Code != code || step.Phase != phase {
		s.t.Fatalf("got %s, %s (%s); want %s, %s", step.Code, step.Phase, step.Reason, code, phase)
	}
	return step
}

func (s scene) run(kind cluster.JobKind, result cluster.JobResult) {
	Began(s.View, Job{Kind: kind})
	Ended(s.View, Job{Kind: kind}, *s.View, result)
}

func (s scene) actions(kind ActionKind) (dirs []cluster.Dir) {
	for _, action := range Converge(s.View) {
		if action.Kind == kind {
			dirs = append(dirs, action.Dir)
		}
	}
	return dirs
}

func TestARequestThatWasReadBeforeThisTermIsNotTaken(t *testing.T) {
	for _, read := range []bool{false, true} {
		s := newScene(t, "3.5.36")
		s.Desired.Read = read
		s.Desired.Request = cluster.Request{Format: 1, ID: "r", Kind: cluster.AskRestore, Backup: "b", At: s.Now}
		s.step()
		if taken := s.Local.Record.Pending != nil; taken != read {
			t.Errorf("with the store read %v, it is taken %v", read, taken)
		}
	}
}

func TestADropWhoseRequestIsNotUnderstoodFails(t *testing.T) {
	s := newScene(t, "3.5.36")
	r := s.Local.Record
	const request = `{"format":1,"id":"r","kind":"v2-drop","at":"2030-01-01T00:00:00Z","prefix":"/old","later":1}`
	if err := json.Unmarshal([]byte(request), &r.Pending); err != nil {
		t.Fatal(err)
	}
	r.Operation = &cluster.Operation{ID: 1, Kind: cluster.DropV2, Requested: true, Stages: stages(cluster.StageRelease)}
	step := s.step()
	if answer, _ := s.Local.Record.Answers.To("r"); step.Job != nil || answer.Result != cluster.Failed {
		t.Errorf("the job is %v, and the answer %+v", step.Job, answer)
	}
}

func TestReadyNeedsARecentBackup(t *testing.T) {
	for says, cause := range map[string]func(scene){
		"denied": func(s scene) { s.run(cluster.JobRoutineBackup, cluster.JobResult{Problem: "denied"}) },
		"has not finished": func(s scene) {
			s.Work.LastBackup, s.Local.Record.LastVerified = backupAt(s.Now), 1
			Began(s.View, Job{Kind: cluster.JobRoutineBackup})
		},
		"none has been taken": func(s scene) {
			s.Work.LastBackup, s.Local.Record.LastVerified = backupAt(s.Now.AddDate(1, 0, 0)), 1
		},
	} {
		s := newScene(t, "3.5.36")
		cause(s)
		s.wait(29 * time.Minute)
		s.says(cluster.CodeHealthy, cluster.Ready)
		s.wait(3 * time.Minute)
		step := s.says(cluster.CodeBackupStale, cluster.Degraded)
		if !strings.Contains(step.Reason, says) || !Status(s.View, step).Problems.Has(cluster.CodeBackupStale) {
			t.Errorf("got %q, want %q and a warning", step.Reason, says)
		}
		s.run(cluster.JobRoutineBackup, cluster.JobResult{Backup: backupAt(s.Now)})
		s.Local.Record.LastVerified = 1
		s.says(cluster.CodeHealthy, cluster.Ready)
	}
}

func TestAStoreThatCannotBeListedKeepsAClusterFromReady(t *testing.T) {
	s := newScene(t, "3.5.36")
	s.Inventory = cluster.Inventory{}
	s.wait(patience)
	s.says(cluster.CodeInventoryUnread, cluster.Degraded)
}

func TestWhichDirectoriesOfARebuiltMemberGo(t *testing.T) {
	const data, empty = cluster.Data, cluster.Empty
	for name, c := range map[string]struct {
		state cluster.MemberState
		// contents are those of the directories .1, .2 and so on. The last is the assigned one.
		contents []cluster.Content
		want     []cluster.Dir
	}{
		"joins that never started": {cluster.Preparing, []cluster.Content{data, empty, empty}, []cluster.Dir{firstDir + ".2"}},
		"a join that broke off":    {cluster.Joining, []cluster.Content{data, data, data}, nil},
		"many that broke off":      {cluster.Joining, []cluster.Content{data, data, data, data}, []cluster.Dir{firstDir + ".3"}},
		"rebuilt once":             {cluster.Voter, []cluster.Content{data, data}, nil},
		"rebuilt twice":            {cluster.Voter, []cluster.Content{data, data, data}, []cluster.Dir{firstDir + ".1"}},
	} {
		s := newScene(t, "3.5.36")
		current := s.Local.Record.Current
		own := current.Assignment("a")
		own.State, s.Self.Instances = c.state, nil
		for _, content := range c.contents {
			own.Joined++
			s.Self.Instances.Set(current.Dir(*own), cluster.Instance{Content: content})
		}
		if got := s.actions(Discard); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v are deleted, want %v", name, got, c.want)
		}
	}
}
