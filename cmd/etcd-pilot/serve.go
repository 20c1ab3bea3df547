package main

import (
	"net"
	"net/netip"
	"sync"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve [NAME|latest]", Args: cobra.MaximumNArgs(1),
		Short:   "Run a temporary local etcd that holds a backup, or the data at a time, until interrupted",
		Example: "  etcd-pilot backup serve latest --listen 127.0.0.1:12379\n  etcd-pilot backup serve --to-time 10m --listen 127.0.0.1:12379",
	}
	required(cmd, "listen", "HOST:PORT to serve on")
	toTimeFlag(cmd, "serve")
	cmd.Flags().String("cert-file", "", "serve TLS with this certificate, in place of plain HTTP")
	cmd.Flags().String("key-file", "", "the key of --cert-file")
	cmd.Flags().String("trusted-ca-file", "", "serve only clients with a certificate from this CA")
	dirs := cmd.Flags().StringArray("etcd-dir", agent.DefaultConfig().EtcdDirs,
		"where to look for an etcd that has the v2 API; repeatable")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, args []string) error {
		wanted, err := readChoice(cmd, args)
		if err != nil {
			return err
		}
		listen, err := readListen(cmd, s.scratch)
		if err != nil {
			return err
		}
		if warning := exposure(listen); warning != "" {
			remark(cmd, "warning: anyone who reaches %s can read every secret in the backup%s", listen.At, warning)
		}
		state, err := s.fetchChoice(cmd, wanted)
		if err != nil {
			return err
		}
		started := sync.OnceFunc(s.display.showWork("starting etcd"))
		defer started()
		return operator.Serve(cmd.Context(), state, *dirs, s.scratch, listen, func(up operator.Serving) {
			started()
			say(cmd, "etcd %s serves %s at %s until Ctrl-C; what you write there is thrown away", up.Version, state.Holds, up.URL)
			secure, checked := listen.TLS.ServerCert != "", listen.TLS.ClientCA != ""
			if up.V3 {
				say(cmd, "  ETCDCTL_API=3 etcdctl --endpoints %s%s%s get / --prefix --keys-only", up.URL,
					either(secure, " --cacert CA", ""), either(checked, " --cert CERT --key KEY", ""))
			}
			if up.V2 {
				say(cmd, "  ETCDCTL_API=2 etcdctl --endpoints %s%s%s ls --recursive", up.URL,
					either(secure, " --ca-file CA", ""), either(checked, " --cert-file CERT --key-file KEY", ""))
			}
			if up.V2 && !secure {
				say(cmd, "  APIV1_ETCD_ENDPOINTS=%s calico-upgrade dry-run", up.URL)
			}
		})
	})
	return cmd
}

func readListen(cmd *cobra.Command, scratch string) (listen operator.Listen, err error) {
	typed := stringFlag(cmd, "listen")
	tcp, err := net.ResolveTCPAddr("tcp", typed)
	if err != nil || tcp.Port == 0 || tcp.IP == nil {
		return listen, usagef("--listen %s is not HOST:PORT, such as 127.0.0.1:12379", cluster.Quote(typed))
	}
	listen.At = netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), uint16(tcp.Port))
	switch cert, key, ca := stringFlag(cmd, "cert-file"), stringFlag(cmd, "key-file"), stringFlag(cmd, "trusted-ca-file"); {
	case cert != "" && key != "":
		listen.TLS, err = operator.ServingTLS(cert, key, ca, scratch)
	case cert != "" || key != "" || ca != "":
		err = usagef("TLS needs both --cert-file and --key-file")
	}
	return listen, err
}

// exposure ends the warning that others can read what is served, or is "" if they cannot.
func exposure(listen operator.Listen) string {
	switch {
	case listen.At.Addr().IsLoopback() || listen.TLS.ClientCA != "":
		return ""
	case listen.TLS.ServerCert != "":
		return ": add --trusted-ca-file, so that clients need a certificate"
	}
	return ", and it travels in plain: listen on 127.0.0.1, or give --cert-file, --key-file and --trusted-ca-file"
}
