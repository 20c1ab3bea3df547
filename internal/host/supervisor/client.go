package supervisor

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"net/rpc"
	"net/rpc/jsonrpc"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
)

// protocol numbers the calls in this file, and their JSON. After a reload the agent is of another release than the
// supervisor, so raise it with any change that the other side would misread.
const protocol = 1

const service = "Supervisor"

// none is an argument or a reply that a call does not have.
type none = struct{}

// ID is the agent's name for an etcd process.
type ID int

// Running is an etcd process, as the next run of the agent needs to know it.
type Running struct {
	ID  ID
	PID int
	// Member says how the client port leads to it, and Open that it does.
	Member *forward.Member
	Open   bool
	// Note is the agent's own.
	Note json.RawMessage
}

// Start asks for a process. Its PID is left out.
type Start struct {
	Running
	Command etcd.Command
}

// Stop says how to end a process.
type Stop struct {
	ID ID
	// Kill ends it at once. Otherwise it gets SIGTERM, its clients have Drain to leave, and it then has Grace to exit.
	// Without a Drain they are cut off first, and do not hear that it shuts down.
	Kill         bool
	Drain, Grace time.Duration
}

// Greeting is the answer to an agent's first call.
type Greeting struct {
	Protocol int
	Running  []Running
}

// State is the supervisor's own.
type State struct {
	// Stopping is true once it has been asked to end, and etcd with it.
	Stopping bool
	// Listening has the addresses that the client port holds.
	Listening []netip.AddrPort
}

// Client is the agent's end. It is safe for concurrent use.
type Client struct{ calls *rpc.Client }

// NewClient talks over a connection that a supervisor serves.
func NewClient(conn io.ReadWriteCloser) *Client { return &Client{jsonrpc.NewClient(conn)} }

// Close hangs up.
func (c *Client) Close() { _ = c.calls.Close() }

func call[Reply, Argument any](c *Client, method string, argument Argument) (reply Reply, err error) {
	err = c.calls.Call(service+"."+method, argument, &reply)
	return reply, err
}

// Hello comes first, and returns the processes that earlier runs of the agent have left.
func (c *Client) Hello() ([]Running, error) {
	greeting, err := call[Greeting](c, "Hello", none{})
	if err == nil && greeting.Protocol != protocol {
		err = fmt.Errorf("this release cannot take over by a reload, since its supervisor speaks protocol %d and not %d: restart the agent",
			greeting.Protocol, protocol)
	}
	return greeting.Running, err
}

// Start runs an etcd.
func (c *Client) Start(start Start) (Running, error) { return call[Running](c, "Start", start) }

// Open leads the client port to a process that was started without it.
func (c *Client) Open(id ID) error {
	_, err := call[none](c, "Open", id)
	return err
}

// Stop returns once the process can write no more. It fails only if that has gone already.
func (c *Client) Stop(how Stop) (cluster.Exit, error) { return call[cluster.Exit](c, "Stop", how) }

// Wait returns once the process has gone. Call it once for each.
func (c *Client) Wait(id ID) (cluster.Exit, error) { return call[cluster.Exit](c, "Wait", id) }

// LogConflicts is [etcd.Process.LogConflicts]. Only the supervisor sees what etcd logs.
func (c *Client) LogConflicts(id ID) (bool, error) { return call[bool](c, "LogConflicts", id) }

// The rest fail only once the supervisor has died, which kills the agent too.

// SetDetour says who else can serve this master's clients.
func (c *Client) SetDetour(d forward.Detour) { _, _ = call[none](c, "SetDetour", d) }

// Notify passes a state on to systemd, and shows that the agent is alive.
func (c *Client) Notify(state string) { _, _ = call[none](c, "Notify", state) }

// State asks for the supervisor's.
func (c *Client) State() State {
	state, _ := call[State](c, "State", none{})
	return state
}

// Clients asks who has used the client port. A supervisor of a release without this call gives the zero value.
func (c *Client) Clients() forward.Clients {
	clients, _ := call[forward.Clients](c, "Clients", none{})
	return clients
}
