package main

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// backupStore is a cluster's store and its backups, with a directory on this machine to unpack them in.
type backupStore struct {
	operator.Operator
	*backup.Repo
	scratch string
}

func onBackups(work func(cmd *cobra.Command, s backupStore, args []string) error) func(*cobra.Command, []string) error {
	return onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
		scratch, err := os.MkdirTemp("", "etcd-pilot-")
		if err != nil {
			return fmt.Errorf("%w: set TMPDIR to a directory with room for a backup", err)
		}
		defer os.RemoveAll(scratch)
		repo, err := backup.New(showingReads(cmd, o.Store), scratch, stringFlag(cmd, "age-identity"))
		if err != nil {
			return err
		}
		return work(cmd, backupStore{o, repo, scratch}, args)
	})
}

func (s backupStore) fetch(cmd *cobra.Command, typed string) (*backup.State, error) {
	b, err := s.describe(cmd, typed)
	if err != nil {
		return nil, err
	}
	state, err := s.Fetch(cmd.Context(), b.Name)
	if err != nil {
		return nil, s.Offer(cmd.Context(), b.Name, err)
	}
	return state, nil
}

// describe looks up the backup that the user named. For "latest", it warns about any later backups that it skips.
func (s backupStore) describe(cmd *cobra.Command, typed string) (cluster.Backup, error) {
	ctx, name := cmd.Context(), backupName(typed)
	b, err := s.Describe(ctx, name)
	if err != nil {
		return b, s.Offer(ctx, name, err)
	}
	if name != cluster.Latest {
		return b, nil
	}
	later, err := s.After(ctx, b.Name)
	var skipped []string
	for _, other := range later {
		if other.Flaw != "" && other.UID == b.UID && other.Generation > b.Generation {
			return b, fmt.Errorf("generation %d has backup %s, but %s; "+
				"%s is of an earlier generation, and may hold what a restore undid: name the one that you want",
				other.Generation, other.Name, other.Flaw.Words(), b.Name)
		}
		if other.Flaw != "" {
			skipped = append(skipped, fmt.Sprintf("%s (%s)", other.Name, other.Flaw.Words()))
		}
	}
	if len(skipped) > 0 {
		remark(cmd, `warning: "latest" is %s, and passes over %s`, b.Name, cluster.Some(skipped))
	} else if b.Flaw != "" {
		remark(cmd, `warning: there is no better backup than %s, and %s`, b.Name, b.Flaw.Words())
	}
	return b, err
}

// liveJournal returns the journal's progress as the leader last published it.
func (s backupStore) liveJournal(cmd *cobra.Command) cluster.Journal {
	if p, _ := s.Status(cmd.Context()); p.View != nil {
		return p.View.Work.Journal
	}
	return cluster.Journal{}
}

// backupName drops the trailing slash of a name that was copied from a listing of the bucket.
func backupName(typed string) cluster.BackupName {
	return cluster.BackupName(strings.TrimSuffix(strings.TrimSpace(typed), "/"))
}

func backupCommand() *cobra.Command {
	now := &cobra.Command{
		Use: "now", Short: "Take a backup, and print its name", Args: cobra.NoArgs,
		Example: "  etcd-pilot backup now",
	}
	w := waitFlags(now)
	now.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		return w.ask(cmd, o, cluster.Request{Kind: cluster.AskBackup})
	})
	return parentCommand("backup", "Take, list, verify and inspect backups", now, listCommand(), verifyCommand(), serveCommand())
}

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the backups, oldest first, and the times that can be restored to", Args: cobra.NoArgs,
		Example: "  etcd-pilot backup list",
	}
	asJSON, onlySpans := jsonFlag(cmd), cmd.Flags().Bool("spans", false, "list only the times that can be restored to")
	quick := cmd.Flags().Bool("quick", false, "do not read the journal back; the only damage then found is a segment of the wrong size")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, _ []string) error {
		if !*onlySpans {
			backups, err := s.List(cmd.Context())
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(cmd, backups)
			}
			rows := [][]string{{"NAME", "ETCD", "SIZE", "WHY"}}
			for _, b := range backups {
				why := cmp.Or(b.Why, "-")
				if b.Flaw != "" {
					why += " (" + b.Flaw.Words() + ")"
				}
				rows = append(rows, []string{string(b.Name), cmp.Or(b.Version.String(), "unreadable"), cluster.Size(b.Size), why})
			}
			table(cmd.OutOrStdout(), rows)
		}
		find := s.Spans
		if *quick {
			find = s.ListedSpans
		}
		spans, err := find(cmd.Context(), s.liveJournal(cmd))
		if err == nil && *asJSON {
			return printJSON(cmd, append([]cluster.Span{}, spans...))
		}
		for _, span := range spans {
			from := span.From.Add(time.Millisecond - 1) // rounded up, so that the printed time is inside the span
			say(cmd, "recoverable: %s to %s (generation %d)", cluster.FineStamp(from), cluster.FineStamp(span.To), span.Generation)
		}
		return err
	})
	return cmd
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify NAME|latest", Short: "Download a backup, check it and open it", Args: oneArgument,
		Example: "  etcd-pilot backup verify latest",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, args []string) error {
		state, err := s.fetch(cmd, args[0])
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd, state.Backup)
		}
		say(cmd, "%s is good: etcd %s, %s", state.Backup.Name, state.Backup.Version, cluster.Size(state.Backup.Size))
		return nil
	})
	return cmd
}

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve NAME|latest", Short: "Run a temporary local etcd that holds a backup, until interrupted", Args: oneArgument,
		Example: "  etcd-pilot backup serve latest --listen 127.0.0.1:12379",
	}
	listen := required(cmd, "listen", "HOST:PORT to serve plain HTTP on")
	dirs := cmd.Flags().StringArray("etcd-dir", agent.DefaultConfig().EtcdDirs,
		"where to look for an etcd that has the v2 API; repeatable")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, args []string) error {
		tcp, err := net.ResolveTCPAddr("tcp", *listen)
		if err != nil || tcp.Port == 0 || tcp.IP == nil {
			return usagef("--listen %s is not HOST:PORT, such as 127.0.0.1:12379", cluster.Quote(*listen))
		}
		addr := netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), uint16(tcp.Port))
		if !addr.Addr().IsLoopback() {
			remark(cmd, "warning: anyone who reaches %s can read every secret in the backup", addr)
		}
		state, err := s.fetch(cmd, args[0])
		if err != nil {
			return err
		}
		return operator.Serve(cmd.Context(), state, *dirs, s.scratch, addr, func(up operator.Serving) {
			say(cmd, "etcd %s serves %s at %s until Ctrl-C; what you write there is thrown away", up.Version, state.Holds, up.URL)
			if up.V3 {
				say(cmd, "  ETCDCTL_API=3 etcdctl --endpoints %s get / --prefix --keys-only", up.URL)
			}
			if up.V2 {
				say(cmd, "  ETCDCTL_API=2 etcdctl --endpoints %s ls --recursive", up.URL)
				say(cmd, "  APIV1_ETCD_ENDPOINTS=%s calico-upgrade dry-run", up.URL)
			}
		})
	})
	return cmd
}
