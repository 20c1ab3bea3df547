package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
)

// Calico is one conversion.
type Calico struct {
	Member
	// Backup, if not nil, is converted in place of the member's own v2 keyspace.
	Backup Reader
	cluster.CalicoOptions
}

func (c Calico) convert(ctx context.Context, live *etcdv2.Keyspace) (calico.Data, calico.Report, error) {
	from, where := live, "the v2 keyspace: if it was lost, convert a backup of it with --from-backup"
	if c.Backup != nil {
		var err error
		if from, err = c.Backup(ctx); err != nil {
			return nil, calico.Report{}, err
		}
		where = "that backup's v2 keyspace: choose one from before the switchover"
	}
	v1 := calico.V1{Keys: calico.Data{}}
	for n := range from.Below(calico.Root) {
		if n.Dir {
			v1.Dirs = append(v1.Dirs, n.Path)
		} else {
			v1.Keys[n.Path] = n.Value
		}
	}
	if len(v1.Keys) == 0 {
		return nil, calico.Report{}, refuse("there is nothing under %s in %s", calico.Root, where)
	}
	data, report := calico.Convert(v1, calico.Options{Now: time.Now(), NewUID: uuid.NewString, SkipUnreadable: c.SkipUnreadable})
	return data, report, nil
}

// Plan converts in memory, and adds to the report whatever blocks the conversion in either keyspace. It changes
// nothing.
func (c Calico) Plan(ctx context.Context) (calico.Report, error) {
	m, err := c.marker(ctx)
	if err != nil {
		return calico.Report{}, err
	}
	if m.Progress == completing { // Nothing is converted again at this point, so nothing in v2 can block it.
		why := `Calico 3 is using the converted data: finish with "etcd-pilot calico complete"`
		return calico.Report{Counts: map[calico.Kind]int{}, Warnings: calico.Findings{{Key: calico.Root, Why: why}}}, nil
	}
	live, err := c.V2(ctx)
	if err != nil {
		return calico.Report{}, err
	}
	_, report, err := c.convert(ctx, live)
	if err != nil {
		return report, err
	}
	note := func(in *calico.Findings, key, why string) { *in = append(*in, calico.Finding{Key: key, Why: why}) }
	switch ready, _ := live.Get(calico.ReadyKey); {
	case m.Progress != notBegun:
		note(&report.Warnings, calico.Root, `a conversion has begun, and ends with "etcd-pilot calico complete" or "abort"`)
		return report, nil
	case c.Backup == nil && ready.Value != "true":
		note(&report.Errors, calico.ReadyKey,
			`it is not "true", so something else has paused Calico: end that first, as with "calico-upgrade abort"`)
	}
	if c.Client.V3 == nil {
		note(&report.Warnings, calico.Root, "etcd2 has no v3 keyspace to convert into: switch over to 3.5 or earlier first")
		return report, nil
	}
	there, err := c.get(ctx, calico.Root+"/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err == nil && there.Count > 0 && !c.Replace {
		note(&report.Errors, calico.Root, fmt.Sprintf("the v3 keyspace has %d keys under it already: "+
			"unless Calico 3 uses them, have them deleted with --replace", there.Count))
	}
	return report, err
}

// stoppedBy returns a refusal with the report's problems, cut short enough to fit in the record, or nil if there are
// none.
func stoppedBy(report calico.Report) error {
	const most = 10
	problems := report.Problems()
	if len(problems) > most {
		problems = append(problems[:most], fmt.Sprintf(`and %d more, which "etcd-pilot calico plan" lists`, len(problems)-most))
	}
	if len(problems) == 0 {
		return nil
	}
	return refuse("%.4000s", strings.Join(problems, "; "))
}

// CheckConvert refuses a conversion that cannot go ahead. If there is nothing left to do, it returns a message for
// the operator.
func (c Calico) CheckConvert(ctx context.Context) (done string, err error) {
	m, err := c.marker(ctx)
	if err != nil {
		return "", err
	} else if m.Progress == notBegun || m.Progress == writing {
		report, err := c.Plan(ctx)
		return "", errors.Join(err, stoppedBy(report))
	}
	_, err = c.whilePaused(ctx, m)
	if m.Progress == completing && errors.Is(err, ErrRefused) {
		return "", nil // Calico 2 was resumed, so Pause has to run again.
	}
	return "Calico's data is converted already. " + m.nextSteps(), err
}

// whilePaused returns the v2 keyspace, and refuses if Calico 2 can write to it.
func (c Calico) whilePaused(ctx context.Context, m marker) (*etcdv2.Keyspace, error) {
	live, err := c.V2(ctx)
	if err != nil {
		return nil, err
	}
	switch ready, _ := live.Get(calico.ReadyKey); {
	case ready.Value != "true":
		return live, nil
	case m.Progress == completing:
		return nil, refuse(`Calico 2 has been resumed while Calico 3 is using the converted data: ` +
			`run "etcd-pilot calico convert" to pause it again, and then "etcd-pilot calico complete". ` +
			`What Calico 2 wrote meanwhile is not converted, and is kept in the backup that complete names`)
	}
	return nil, refuse(`Calico 2 has been resumed, so the converted data may be behind: ` +
		`run "etcd-pilot calico abort", and convert again`)
}

// setReady pauses or resumes Calico 2, if there is one.
func (c Calico) setReady(ctx context.Context, from, to string) error {
	live, err := c.V2(ctx)
	if err != nil {
		return err
	} else if ready, _ := live.Get(calico.ReadyKey); ready.Value != from {
		return nil
	}
	return c.Client.PutV2(ctx, calico.ReadyKey, to, false, 0)
}

// Pause records that a conversion has begun, and then stops Calico 2 from changing anything.
func (c Calico) Pause(ctx context.Context) error {
	m, err := c.marker(ctx)
	if err == nil && m.Progress == notBegun {
		var ops []clientv3.Op
		if c.Replace {
			ops = append(ops, clientv3.OpDelete(calico.Root+"/", clientv3.WithPrefix()))
		}
		_, err = c.advance(ctx, m.unchanged(), writing, ops...)
	}
	if err != nil {
		return err
	}
	return c.setReady(ctx, "true", "false")
}

func removeConverted() []clientv3.Op {
	return []clientv3.Op{
		clientv3.OpDelete(calico.Resources, clientv3.WithPrefix()), clientv3.OpDelete(calico.IPAM, clientv3.WithPrefix()),
	}
}

// Convert deletes any earlier output, writes the v3 data, and verifies it by reading it back.
func (c Calico) Convert(ctx context.Context) (says string, err error) {
	m, err := c.marker(ctx)
	switch {
	case err != nil:
		return "", err
	case m.Progress == notBegun:
		return "", errOvertaken
	case m.Progress != writing:
		return "Calico's data is converted. " + m.nextSteps(), nil
	}
	if m, err = c.advance(ctx, m.unchanged(), writing, removeConverted()...); err != nil {
		return "", err
	}
	live, err := c.V2(ctx)
	if err != nil {
		return "", err
	}
	data, report, err := c.convert(ctx, live)
	if err = errors.Join(err, stoppedBy(report)); err != nil {
		return "", err
	}
	var ops []clientv3.Op
	for _, key := range slices.Sorted(maps.Keys(data)) {
		ops = append(ops, clientv3.OpPut(key, data[key]))
	}
	if err := c.commitAll(ctx, m.unchanged(), ops); err != nil {
		return "", err
	}
	back, err := c.read(ctx, calico.Root+"/")
	if err != nil {
		return "", err
	}
	for key, value := range data {
		if string(back[key].GetValue()) != value {
			return "", refuse("%s is not read back as it was written: stop what else writes there", cluster.Quote(key))
		}
	}
	m, err = c.advance(ctx, m.unchanged(), written)
	return fmt.Sprintf("converted %s. %s", report.Summary(), m.nextSteps()), err
}
