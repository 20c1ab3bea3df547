package plan

import (
	"cmp"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file keeps data from being stored or removed under default settings that the operator may not want.

// SettingsUnknown says why nothing may be stored or removed under the record's settings, or returns "".
func SettingsUnknown(v cluster.View) string { return newPlanner(&v).settingsUnknown() }

var defaultSettings = cluster.DefaultSettings()

// settingsUnknown objects only while the record has the default settings. A record starts with those, but the file may
// ask for encryption or a longer retention, so they must not be used before the file has been read.
func (p *planner) settingsUnknown() string {
	switch {
	case !cluster.SameSettings(p.record.Goal.Settings, defaultSettings):
		return ""
	case p.Desired.SettingsProblem != "":
		return p.Desired.SettingsProblem + "; there are no earlier settings to go by, so no backup is taken or removed until it is corrected"
	case !p.settingsInForce():
		return "control/settings.yaml has not been read yet"
	}
	return ""
}

// settingsInForce reports whether the record has what the file says.
func (p *planner) settingsInForce() bool {
	return p.Desired.Read && cluster.SameSettings(p.record.Goal.Settings, p.record.Goal.With(p.Desired).Settings)
}

// backupsStopped says why the leader takes no backups until somebody acts, or returns "".
func (p *planner) backupsStopped() string {
	if p.Desired.SettingsProblem == "" {
		return ""
	}
	return p.settingsUnknown()
}

const settingsNotFollowed = "nothing is stored until the leader can follow control/settings.yaml"

// noteSettingsUnknown tells the members whether they may store an offline snapshot under the record's settings.
func (p *planner) noteSettingsUnknown() *Step {
	why := p.settingsUnknown()
	if !p.Desired.Read || p.record.SettingsUnknown == (why != "") {
		return nil
	}
	step := p.noting("%s", cmp.Or(why, "taking up the changed control files"))
	if p.backupsStopped() != "" {
		step.Code = cluster.CodeBackupsNeedSettings
	}
	return p.swapping(step, func(r *cluster.Record) { r.SettingsUnknown = why != "" })
}
