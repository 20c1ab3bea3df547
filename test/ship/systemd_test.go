package ship

import (
	"slices"
	"strings"
	"testing"
)

// Debian 8 has systemd 215, and Debian 9 has 232. Both ignore a setting that they do not know.
var (
	// knownTo215 are the settings of ours that systemd 215 reads.
	knownTo215 = strings.Fields(`Description Wants After Before RequiresMountsFor Type Environment EnvironmentFile
		ExecStartPre ExecStart ExecReload Restart RestartSec StartLimitInterval TimeoutStartSec WatchdogSec KillMode
		TimeoutStopSec LimitNOFILE OOMScoreAdjust UMask ReadWriteDirectories ReadOnlyDirectories ProtectHome PrivateDevices
		NoNewPrivileges CapabilityBoundingSet RestrictAddressFamilies SystemCallArchitectures SystemCallFilter
		SystemCallErrorNumber WantedBy`)
	// dispensable are the later ones that the agent runs without.
	dispensable = strings.Fields(`StartLimitIntervalSec ProtectSystem ProtectClock ProtectControlGroups ProtectHostname
		ProtectKernelLogs ProtectKernelModules ProtectKernelTunables RestrictNamespaces RestrictRealtime
		RestrictSUIDSGID LockPersonality MemoryDenyWriteExecute`)
)

func TestUnitsNeedNothingAfterSystemd215(t *testing.T) {
	printed := run(t, t.TempDir(), inRoot("bin", "etcd-pilot"), "manifest", "systemd", "--",
		"--store", "file:///srv/store", "--data-dir", "/mnt/etcd", "--pki-dir", "/etc/pki", "--dns-suffix", ".test")
	for name, unit := range map[string]string{"packaged": read(t, "images", "etcd-pilot@.service"), "printed": printed} {
		for line := range strings.Lines(unit) {
			setting, value, found := strings.Cut(line, "=")
			switch {
			case !found || strings.ContainsAny(setting, "# "):
			case !slices.Contains(knownTo215, setting) && !slices.Contains(dispensable, setting):
				t.Errorf("the %s unit has %s: find out what systemd 215 does with it, and list it here", name, setting)
			case setting == "SystemCallFilter" && !strings.HasPrefix(value, "~"):
				t.Errorf("the %s unit lists the calls that it allows, and a systemd that lacks a group would allow too few", name)
			case strings.HasPrefix(setting, "Exec") && !strings.HasPrefix(strings.TrimPrefix(value, `"`), "/"):
				t.Errorf("the %s unit has %q, and an old systemd needs a plain, absolute path", name, line)
			}
		}
		if !strings.Contains(unit, "\nStartLimitInterval=0\n") {
			t.Errorf("systemd 215 would give the %s unit up after five failures", name)
		}
	}
}
