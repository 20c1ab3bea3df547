package etcd

import "fmt"

// etcd makes sockets with these names in its working directory.
const aloneClients, alonePeers = "unix://localhost:1", "unix://localhost:2"

// startAlone runs a sole member that listens only on sockets in work. The caller stops it, and closes the client.
func startAlone(b Binary, name, work, dataDir string, more ...string) (*Process, *Client, error) {
	p, err := Command{Version: b.Version, Path: b.path, Dir: work, Args: append([]string{
		"--name=" + name, "--data-dir=" + dataDir, "--quota-backend-bytes=-1", "--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls=" + aloneClients, "--advertise-client-urls=" + aloneClients,
		"--listen-peer-urls=" + alonePeers, "--initial-advertise-peer-urls=" + alonePeers, "--initial-cluster=" + name + "=" + alonePeers,
	}, more...)}.Start(nil, nil)
	if err != nil {
		return nil, nil, err
	}
	// The path through /proc is short enough for a socket's name, however deep work lies.
	client, err := Dial(fmt.Sprintf("unix:///proc/%d/cwd/localhost:1", p.PID()), b.Version, nil)
	if err != nil {
		p.Stop(0)
		return nil, nil, err
	}
	return p, client, nil
}
