package control

import (
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"filippo.io/age"
	"go.yaml.in/yaml/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

// setting is one key of control/settings.yaml.
type setting struct {
	name, initial, meaning string
	read                   func(*cluster.Settings, *yaml.Node) error
}

var settings = []setting{
	{
		"backupInterval", "15m", "how often a full backup is taken",
		func(s *cluster.Settings, n *yaml.Node) error { return readDuration(n, &s.BackupInterval, time.Second) },
	},
	{"journalInterval", "5s", "how often changes are sent to the store; 0s turns point-in-time recovery off", readJournalInterval},
	{
		"retention", "{all: 24h, hourly: 168h, daily: 8760h}",
		"how long every backup and the journal are kept, then one an hour, then one a day", readRetention,
	},
	{
		"deleteVersions", "false", "on a versioned bucket, pruning removes every version of a backup",
		func(s *cluster.Settings, n *yaml.Node) error { return readBool(n, &s.DeleteVersions) },
	},
	{
		"followSpec", "false", "a change of the spec's version overrules an older version key",
		func(s *cluster.Settings, n *yaml.Node) error { return readBool(n, &s.FollowSpec) },
	},
	{"ageRecipients", "[]", "age public keys to encrypt backups, journal and bases to", readRecipients},
	{
		"etcdFlags", "{}",
		"NAME: VALUE for every member's etcd, rolled out one member at a time; a master's own --etcd-flag wins", readEtcdFlags,
	},
	{
		"rollout", `{soak: 0s, holdAfterFirst: false, window: ""}`,
		"for a change of version or flags: how long a member must stay healthy before the next is changed; " +
			`whether to stop after the first until "resume"; and when changes may start, such as "Sat 02:00-05:00 UTC"`, readRollout,
	},
	{"copyTo", `""`, "the URL of a second store, which is kept up to date with the backups and the journal", readCopyTo},
	{"drillInterval", "24h", "how often a restore to a recent time is tried on a throwaway etcd; 0s for never", readDrillInterval},
	{
		"replaceAfter", "5m", "how long a member is gone before a spare agent replaces it",
		func(s *cluster.Settings, n *yaml.Node) error { return readDuration(n, &s.ReplaceAfter, 0) },
	},
	{
		"compareInterval", "1h", "how often the members' hashes are compared; 0s for never",
		func(s *cluster.Settings, n *yaml.Node) error { return readDuration(n, &s.CompareInterval, 0) },
	},
	{
		"keepRevisions", "0",
		"when the quota is full, history may be compacted down to this many revisions; 0 for never", readKeepRevisions,
	},
	{"keepV2", "[/calico, /coreos.com/network]", "prefixes that stay on the v2 API after a switchover", readPrefixes},
	{
		"etcdChecksums", "{}",
		"by version, the SHA-256 of its release archive, or a list with one for each architecture; " +
			"used in place of the mirror's own list", readChecksums,
	},
}

// SettingsReference returns each setting's name, default and meaning.
func SettingsReference() (rows [][3]string) {
	for _, s := range settings {
		rows = append(rows, [3]string{s.name, s.initial, s.meaning})
	}
	return rows
}

// parseSettings reads control/settings.yaml. What it does not mention has its default.
func parseSettings(raw []byte) (s cluster.Settings, err error) {
	// YAML forbids indenting with tabs, but editors insert them. Each usual width is tried until the file parses.
	file := text.Decode(raw)
	for _, tab := range []string{"        ", "    ", "  "} {
		s, err = parseIndented(file, tab)
		if err == nil || !strings.Contains(file, "\t") {
			break
		}
	}
	return s, err
}

// parseIndented parses the settings with tab in place of each tab character that indents a line.
func parseIndented(file, tab string) (cluster.Settings, error) {
	s := cluster.DefaultSettings()
	var clean strings.Builder
	for line := range strings.Lines(file) {
		rest := strings.TrimLeft(line, " \t")
		clean.WriteString(strings.ReplaceAll(line[:len(line)-len(rest)], "\t", tab) + strings.TrimRight(rest, " \t\n") + "\n")
	}
	var document, another yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(clean.String()))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return s, nil
	} else if err != nil {
		return s, errors.New(withLine(strings.TrimPrefix(err.Error(), "yaml: ")))
	}
	if _, err := text.CheckYAML(&document); err != nil {
		return s, err
	}
	if err := decoder.Decode(&another); !errors.Is(err, io.EOF) && (err != nil || another.Content[0].Tag != "!!null") {
		return s, fmt.Errorf("line %d: there is more after the end of the settings: indent them all alike, in one document",
			max(another.Line, 1))
	}
	readers := fieldReaders{}
	for _, known := range settings {
		readers[known.name] = func(n *yaml.Node) error { return known.read(&s, n) }
	}
	return s, readMapping(document.Content[0], readers)
}

func readJournalInterval(s *cluster.Settings, n *yaml.Node) error {
	if err := readDuration(n, &s.JournalInterval, 0); err != nil || s.JournalInterval == 0 {
		return err
	}
	return readDuration(n, &s.JournalInterval, 100*time.Millisecond)
}

func readEtcdFlags(s *cluster.Settings, n *yaml.Node) error {
	const mostFlags = 100
	if n.Kind != yaml.MappingNode && n.Tag != "!!null" || len(n.Content) > 2*mostFlags {
		return errorAt(n, `write up to %d lines such as "quota-backend-bytes: 4294967296" below etcdFlags`, mostFlags)
	}
	for pair := range slices.Chunk(n.Content, 2) {
		name, value := strings.TrimSpace(pair[0].Value), strings.TrimSpace(pair[1].Value)
		if pair[1].Kind != yaml.ScalarNode || pair[1].Tag == "!!null" || strings.Contains(name, "=") || name != strings.ToLower(name) {
			return errorAt(pair[0], `%s needs a name in lower case and one value, as in "pre-vote: true"`, quote(name))
		}
		flag, err := cluster.ParseFlag(name + "=" + value)
		if err == nil {
			s.EtcdFlags, err = s.EtcdFlags.With(flag)
		}
		if err != nil {
			return errorAt(pair[0], "%s", err)
		}
	}
	return nil
}

func readRollout(s *cluster.Settings, n *yaml.Node) error {
	return readMapping(n, fieldReaders{
		"soak":           func(n *yaml.Node) error { return readDuration(n, &s.Rollout.Soak, 0) },
		"holdAfterFirst": func(n *yaml.Node) error { return readBool(n, &s.Rollout.HoldAfterFirst) },
		"window": func(n *yaml.Node) error {
			if n.Tag == "!!null" {
				return nil
			}
			s.Rollout.Window = cluster.Window(strings.Join(strings.Fields(n.Value), " "))
			if _, err := s.Rollout.Window.NextOpen(time.Time{}); err != nil || n.Kind != yaml.ScalarNode {
				return errorAt(n, `%s is not a window: write days, two different times, and UTC or an offset from it, `+
					`as in "Sat 02:00-05:00 UTC" or "Mon-Fri 22:00-02:00 +01:00"`, quote(n.Value))
			}
			return nil
		},
	})
}

func readCopyTo(s *cluster.Settings, n *yaml.Node) error {
	url := strings.TrimSpace(n.Value)
	if n.Tag == "!!null" || n.Kind == yaml.ScalarNode && url == "" {
		return nil
	}
	if store.CheckURL(url) != nil || cluster.Plain(url) != url { // it is not quoted, since it may hold a credential
		return errorAt(n, "copyTo is not the URL of one store: %v", store.ErrBadURL)
	}
	s.CopyTo = url
	return nil
}

func readDrillInterval(s *cluster.Settings, n *yaml.Node) error {
	var every time.Duration
	switch err := readDuration(n, &every, 0); {
	case err != nil:
		return err
	case every == 0:
		s.DrillInterval = cluster.NoDrills
	case every != cluster.DefaultDrillInterval: // the default is stored as zero
		return readDuration(n, &s.DrillInterval, time.Second)
	}
	return nil
}

func readKeepRevisions(s *cluster.Settings, n *yaml.Node) (err error) {
	s.KeepRevisions, err = strconv.ParseInt(n.Value, 10, 64)
	if err != nil || s.KeepRevisions < 0 {
		return errorAt(n, "write a number of revisions, such as 10000")
	}
	return nil
}

func readRetention(s *cluster.Settings, n *yaml.Node) error {
	into := func(d *time.Duration) func(*yaml.Node) error {
		return func(n *yaml.Node) error { return readDuration(n, d, 0) }
	}
	return readMapping(n, fieldReaders{
		"all": into(&s.Retention.All), "hourly": into(&s.Retention.Hourly), "daily": into(&s.Retention.Daily),
	})
}

func readRecipients(s *cluster.Settings, n *yaml.Node) error {
	return readList(n, func(item *yaml.Node, value string) error {
		if parsed, err := age.ParseRecipients(strings.NewReader(value)); err != nil || len(parsed) != 1 {
			return errorAt(item, `%s is not an age recipient: write the public key that "age-keygen -y" prints`, quote(value))
		}
		s.AgeRecipients = append(s.AgeRecipients, cluster.Recipient(value))
		return nil
	})
}

func readPrefixes(s *cluster.Settings, n *yaml.Node) error {
	s.KeepV2 = nil
	return readList(n, func(item *yaml.Node, value string) error {
		prefix := path.Clean("/" + value)
		if _, guarded := (cluster.Prefixes{cluster.GuardKey}).Match(prefix); guarded || prefix == "/" || strings.ContainsAny(prefix, ", ") {
			return errorAt(item, "%s cannot stay on the v2 API: list directories outside /registry, such as [/calico, /skydns]", quote(value))
		}
		s.KeepV2 = append(s.KeepV2, prefix)
		return nil
	})
}

var sha256Pattern = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

func readChecksums(s *cluster.Settings, n *yaml.Node) error {
	if n.Kind != yaml.MappingNode && n.Tag != "!!null" {
		return errorAt(n, `write "VERSION: SHA256" below etcdChecksums`)
	}
	for pair := range slices.Chunk(n.Content, 2) {
		version, err := ParseVersion(pair[0].Value)
		if err != nil {
			return errorAt(pair[0], "%s is not one exact version", quote(pair[0].Value))
		}
		err = readList(pair[1], func(item *yaml.Node, value string) error {
			if !sha256Pattern.MatchString(value) {
				return errorAt(item, "%s is not a SHA-256: write its 64 hexadecimal digits", quote(value))
			}
			if s.EtcdChecksums == nil {
				s.EtcdChecksums = map[cluster.Version][]string{}
			}
			s.EtcdChecksums[version] = append(s.EtcdChecksums[version], value)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
