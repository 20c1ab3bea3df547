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

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// shelf is a store's backups, with a place on this machine to unpack them.
type shelf struct {
	operator.Operator
	*backup.Repo
	scratch string
}

func onBackups(work func(cmd *cobra.Command, s shelf, args []string) error) func(*cobra.Command, []string) error {
	return onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
		scratch, err := os.MkdirTemp("", "etcd-pilot-")
		if err != nil {
			return fmt.Errorf("%w: set TMPDIR to a directory with room for a backup", err)
		}
		defer os.RemoveAll(scratch)
		repo, err := backup.New(o.Store, scratch, stringFlag(cmd, "age-identity"))
		if err != nil {
			return err
		}
		return work(cmd, shelf{o, repo, scratch}, args)
	})
}

func (s shelf) fetch(cmd *cobra.Command, typed string) (*backup.State, error) {
	state, err := s.Fetch(cmd.Context(), backupName(typed))
	if err != nil {
		return nil, s.Offer(cmd.Context(), backupName(typed), err)
	}
	return state, nil
}

// liveJournal is how far the leader last said that its journal had come.
func (s shelf) liveJournal(cmd *cobra.Command) cluster.Journal {
	if p, _ := s.Status(cmd.Context()); p.View != nil {
		return p.View.Work.Journal
	}
	return cluster.Journal{}
}

// backupName forgives the slash that a listing of the bucket puts after a folder.
func backupName(typed string) cluster.BackupName {
	return cluster.BackupName(strings.TrimSuffix(strings.TrimSpace(typed), "/"))
}

func backupCommand() *cobra.Command {
	now := &cobra.Command{Use: "now", Short: "Take a backup, and print its name", Example: "  etcd-pilot backup now", Args: cobra.NoArgs}
	w := waitFlags(now)
	now.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		return w.ask(cmd, o, cluster.Request{Kind: cluster.AskBackup})
	})
	return family("backup", "Take, list, check and look into backups", now, listCommand(), verifyCommand(), serveCommand())
}

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the backups, oldest first, and the times that can be restored to", Args: cobra.NoArgs,
		Example: "  etcd-pilot backup list",
	}
	asJSON, onlySpans := jsonFlag(cmd), cmd.Flags().Bool("spans", false, "list only the times that can be restored to")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s shelf, _ []string) error {
		if !*onlySpans {
			backups, err := s.List(cmd.Context())
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(cmd, backups)
			}
			rows := [][]string{{"NAME", "ETCD", "SIZE", "WHY"}}
			for _, b := range backups {
				rows = append(rows, []string{string(b.Name), cmp.Or(b.Version.String(), "unreadable"), cluster.Size(b.Size), cmp.Or(b.Why, "-")})
			}
			table(cmd.OutOrStdout(), rows)
		}
		spans, err := s.Spans(cmd.Context(), s.liveJournal(cmd))
		if err == nil && *asJSON {
			return printJSON(cmd, append([]cluster.Span{}, spans...))
		}
		for _, span := range spans {
			say(cmd, "recoverable: %s to %s (generation %d)", cluster.FineStamp(span.From.Add(time.Millisecond-1)), cluster.FineStamp(span.To), span.Generation)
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
	cmd.RunE = onBackups(func(cmd *cobra.Command, s shelf, args []string) error {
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
		Use: "serve NAME|latest", Short: "Run a throwaway local etcd that holds a backup, until interrupted", Args: oneArgument,
		Example: "  etcd-pilot backup serve latest --listen 127.0.0.1:12379",
	}
	listen := cmd.Flags().String("listen", "", "HOST:PORT to serve plain HTTP on")
	dirs := cmd.Flags().StringArray("etcd-dir", agent.DefaultConfig().EtcdDirs, "where to look for an etcd that has the v2 API; repeatable")
	_ = cmd.MarkFlagRequired("listen")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s shelf, args []string) error {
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
