package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

func downloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "download [NAME|latest]", Args: cobra.MaximumNArgs(1),
		Short:   `Write a backup, or the data at a time, to a file that "etcdutl snapshot restore" takes`,
		Example: "  etcd-pilot backup download latest --out snapshot.db",
	}
	out := required(cmd, "out", "the file to write, which must not exist; - for standard output")
	toTimeFlag(cmd, "download")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, args []string) error {
		wanted, err := readChoice(cmd, args)
		if err != nil {
			return err
		}
		if err := checkOut(s.display.stdout, *out); err != nil {
			return err
		}
		state, err := s.fetchChoice(cmd, wanted)
		if err != nil {
			return err
		}
		defer state.Close()
		write := func(w io.Writer) error { return operator.WriteSnapshot(cmd.Context(), w, state) }
		if *out == "-" {
			err = write(cmd.OutOrStdout())
		} else {
			done := s.display.showWork("writing " + cluster.Plain(*out))
			err = disk.Write(*out, write)
			done()
		}
		if err != nil {
			return err
		}
		if keys := state.Survey(nil).Keys; keys > 0 {
			remark(cmd, "warning: a snapshot holds only the v3 keyspace, so this one lacks the keys in v2 (%d)", keys)
		}
		if *out != "-" {
			say(cmd, "%s holds %s, unencrypted", cluster.Plain(*out), state.Holds)
		}
		return nil
	})
	return cmd
}

// checkOut refuses a place that the snapshot cannot go to, before anything is downloaded.
func checkOut(stdout io.Writer, out string) error {
	_, isTerminal := terminalWidth(stdout)
	switch {
	case out == "" || out == "-" && isTerminal:
		return usagef("--out needs the name of a file, or - and a pipe")
	case out == "-":
		return nil
	}
	if _, err := os.Lstat(out); err == nil {
		return fmt.Errorf("%s exists, and is never overwritten: choose another --out", cluster.Plain(out))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := disk.Writable(filepath.Dir(out)); err != nil {
		return fmt.Errorf("%s cannot be written (%w): choose another --out", cluster.Plain(out), disk.Cause(err))
	}
	return nil
}

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import FILE", Short: "Check an etcd snapshot from elsewhere, store it as a backup, and print its name", Args: oneArgument,
		Long: `Import takes a file from "etcdctl snapshot save", as it is, gzipped or zipped, or a copy of a member's member/snap/db.` + "\n" +
			"It checks the file, and starts a temporary etcd on it. The cluster does not change until you restore the backup by its name.",
		Example: "  etcd-pilot backup import snapshot.db",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, args []string) error {
		if _, err := s.Status(cmd.Context()); err != nil { // which fails if --store holds no cluster
			return err
		}
		done := s.display.showWork("checking " + cluster.Plain(args[0]))
		snapshot, err := operator.OpenSnapshot(cmd.Context(), args[0], s.scratch)
		done()
		if err != nil {
			return err
		}
		if !snapshot.Hashed {
			remark(cmd, "warning: this is a member's database, and not a snapshot: it has no hash to check its values by, "+
				"and may lack the last writes in that member's log")
		}
		done = s.display.showWork("storing it")
		b, err := s.ImportSnapshot(cmd.Context(), s.Repo, snapshot, s.scratch)
		done()
		if err != nil {
			return err
		}
		if !b.Verified {
			remark(cmd, "warning: it is stored encrypted, and was not read back: that needs --age-identity")
		}
		if *asJSON {
			return printJSON(cmd, b)
		}
		remark(cmd, `it holds revision %d; to put it in place of the cluster's data, run "etcd-pilot restore %s"`, b.Revision, b.Name)
		say(cmd, "%s", b.Name)
		return nil
	})
	return cmd
}
