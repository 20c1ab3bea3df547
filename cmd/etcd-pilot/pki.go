package main

import (
	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

func pkiCommand() *cobra.Command {
	create := &cobra.Command{
		Use: "init", Short: "Make whichever CAs a directory lacks; never overwrite", Args: cobra.NoArgs,
		Example: "  etcd-pilot pki init --pki-dir /etc/etcd-pilot/pki",
	}
	dir := required(create, "pki-dir", "where the CAs go")
	create.RunE = runE(func(cmd *cobra.Command, _ []string) error {
		created, err := pki.Init(*dir)
		for _, file := range created {
			say(cmd, "%s", file)
		}
		if err == nil && len(created) == 0 {
			remark(cmd, "%s has all three CAs already", *dir)
		} else if err == nil {
			remark(cmd, "Copy this directory to every master. Anyone who has it has full access to the cluster.")
		}
		return err
	})
	client := &cobra.Command{
		Use: "client", Short: "Issue ca.crt, client.crt and client.key for a client of etcd", Args: cobra.NoArgs,
		Example: "  etcd-pilot pki client --pki-dir /etc/etcd-pilot/pki --name kube-apiserver --out /etc/kubernetes/pki/etcd-client",
	}
	from := required(client, "pki-dir", "the cluster's CAs")
	name := required(client, "name", "the client's common name")
	out := required(client, "out", "where its files go")
	client.RunE = runE(func(cmd *cobra.Command, _ []string) error {
		err := pki.IssueClient(*from, *name, *out)
		if err == nil {
			say(cmd, "wrote ca.crt, client.crt and client.key to %s", *out)
		}
		return err
	})
	return parentCommand("pki", "Make and replace CAs, and issue client certificates", create, client, rotateCommand(), gossipKeyCommand())
}

func gossipKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "gossip-key", Args: cobra.NoArgs,
		Short:   "Make a key for the agents' gossip, for masters that hold no CA's key; never overwrite",
		Example: "  etcd-pilot pki gossip-key --pki-dir /etc/etcd-pilot/pki",
	}
	dir := required(cmd, "pki-dir", "where gossip.key goes")
	cmd.RunE = runE(func(cmd *cobra.Command, _ []string) error {
		path, created, err := pki.InitGossipKey(*dir)
		switch {
		case err != nil:
		case created:
			say(cmd, "%s", path)
			remark(cmd, "Copy this file to every master, and restart the agents that run already.")
		default:
			remark(cmd, "%s is there already", path)
		}
		return err
	})
	return cmd
}
