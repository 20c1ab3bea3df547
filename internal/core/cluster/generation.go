package cluster

import (
	"net/netip"
	"strconv"
	"strings"
)

// Generation is one etcd cluster identity, with its own data directory on each master.
type Generation struct {
	ID    GenerationID `json:"id"`
	Token Token        `json:"token"`
	// Base is nil for a generation that starts empty.
	Base *Base `json:"base,omitempty"`
	// Open is true once a majority has been seen to hold its commit.
	Open bool `json:"open,omitempty"`
	// ServesV2 is true while it has keys that need the v2 API.
	ServesV2 bool `json:"servesV2,omitempty"`
	// InV3 is for a generation without a base. It is true once its v2 keyspace was seen to hold only keepV2 keys.
	InV3 bool `json:"inV3,omitempty"`
	// Converting is true while Calico is paused for its conversion, so that the status can warn of it.
	Converting bool `json:"converting,omitempty"`
	// Began is the version of etcd that it started with.
	Began Version `json:"began,omitzero"`
	// Rewound says how its members were found to hold less than the store does.
	// It is cleared when the operator chooses between the two.
	Rewound string `json:"rewound,omitempty"`
	// Split is true from a comparison in which no majority held the same data, until one shows what is right.
	Split bool `json:"split,omitempty"`
	// Assignments are in order of name.
	Assignments []Assignment `json:"seats"`
}

// API says which keyspace its data is in, or returns "" if only a survey can tell.
func (g *Generation) API() API {
	switch version, _ := g.Versions(); {
	case version.IsV2():
		return V2
	case !version.HasV2() || g.InV3:
		return V3
	case g.Base == nil:
		return ""
	}
	return g.Base.API
}

// Token is etcd's cluster token. It differs between any two generations, of any cluster.
type Token string

// NewToken names a generation. Two can get the same number if a record is lost, and the term keeps those apart.
func NewToken(uid UID, id GenerationID, term int64) Token {
	return Token(string(uid) + "-g" + strconv.Itoa(int(id)) + "-t" + strconv.FormatInt(term, 10))
}

// Dir is the name of a data directory: a token, and for a member that joined later, a dot and a number.
type Dir string

// Token returns the token of its generation.
func (d Dir) Token() Token {
	token, _, _ := strings.Cut(string(d), ".")
	return Token(token)
}

// Joined returns its number, which grows with each time that the member joined.
func (d Dir) Joined() int64 {
	_, number, _ := strings.Cut(string(d), ".")
	joined, _ := strconv.ParseInt(number, 10, 64)
	return joined
}

// Generation returns the number of its generation, and false if it is not one that this cluster made.
func (d Dir) Generation(uid UID) (id GenerationID, ok bool) {
	rest, ours := strings.CutPrefix(string(d), string(uid)+"-g")
	digits, _, found := strings.Cut(rest, "-t")
	number, err := strconv.Atoi(digits)
	return GenerationID(number), ours && found && err == nil
}

// MemberState says where a member stands in joining or leaving.
type MemberState string

// The states. Joining and Leaving are intents: once one is recorded, any leader carries it out.
const (
	Voter     MemberState = ""
	Preparing MemberState = "preparing"
	Joining   MemberState = "joining"
	Leaving   MemberState = "leaving"
)

// V2Mode says how a 3.x member treats the v2 API.
type V2Mode string

// The modes.
const (
	// V2Default leaves it to etcd and the operator's flags.
	V2Default V2Mode = ""
	V2Serve   V2Mode = "serve"
	V2Off     V2Mode = "off"
	// V2Shed is off, and takes raft snapshots often, so that no v2 entry is left for 3.6 to meet.
	V2Shed V2Mode = "shed"
)

// Setup is how a member is to run. A change of any field restarts it.
type Setup struct {
	Version Version `json:"version"`
	// Standby runs it on the standby ports.
	Standby bool   `json:"standby,omitempty"`
	V2      V2Mode `json:"v2,omitempty"`
	// TLS is empty unless the cluster is on its way from plain HTTP.
	TLS TLSStep `json:"tls,omitempty"`
	// Restarts is raised to restart it for a reason of its own, such as new certificates.
	Restarts int `json:"restarts,omitempty"`
}

// Assignment is what the record tells one member of a generation to do.
type Assignment struct {
	Name Name `json:"name"`
	Setup
	// Flags count from its next start. They are no part of the setup, since a leader of the first release drops them,
	// and every member would then restart at once.
	Flags   FlagSet     `json:"flags,omitempty"`
	Stopped bool        `json:"stopped,omitempty"`
	State   MemberState `json:"state,omitempty"`
	// PeerURL is the one that it was founded or added with.
	PeerURL string `json:"peerURL"`
	// Unmanaged is true for a member of an adopted cluster that something else still runs.
	Unmanaged bool `json:"unmanaged,omitempty"`
	// Moved is true from when its peer URL changes until etcd's member list has the new one.
	Moved bool `json:"moved,omitempty"`
	// LastAt is where its data was last seen, if an agent without that data has since taken its name to another address.
	LastAt netip.Addr `json:"lastAt,omitzero"`
	// Unchecked starts it without etcd's initial corruption check, so that its data can be compared with the others'.
	Unchecked bool `json:"unchecked,omitempty"`
	// Diverged is true once its data has been found to differ from the majority's. Only a rebuild ends that, since
	// the store accepts no more backups of this member.
	Diverged bool `json:"diverged,omitempty"`
	// ID is noted when it is found to differ or is about to be stopped, since a stopped member does not report it.
	ID MemberID `json:"id,omitempty"`
	// Joined is the sequence number of the record that added it, or zero for a founding member.
	Joined int64 `json:"joined,omitempty"`
}

// Dir returns the name of a member's data directory.
func (g *Generation) Dir(s Assignment) Dir {
	if s.Joined == 0 {
		return Dir(g.Token)
	}
	return g.Token.joined(s.Joined)
}

func (t Token) joined(seq int64) Dir {
	return Dir(strconv.AppendInt(append(append(make([]byte, 0, 64), t...), '.'), seq, 10))
}

// Assignment returns a member's assignment, or nil. A nil generation has none.
func (g *Generation) Assignment(name Name) *Assignment {
	for i := 0; g != nil && i < len(g.Assignments); i++ {
		if g.Assignments[i].Name == name {
			return &g.Assignments[i]
		}
	}
	return nil
}

// Names returns the members whose assignments pass a test, or all of them if the test is nil.
func (g *Generation) Names(test func(Assignment) bool) (names []Name) {
	for i := 0; g != nil && i < len(g.Assignments); i++ {
		if test != nil && !test(g.Assignments[i]) {
			continue
		}
		if names == nil {
			names = make([]Name, 0, len(g.Assignments)-i)
		}
		names = append(names, g.Assignments[i].Name)
	}
	return names
}

// Versions returns the lowest and the highest version that its members are to run.
func (g *Generation) Versions() (lowest, highest Version) {
	for i := 0; g != nil && i < len(g.Assignments); i++ {
		v := g.Assignments[i].Version
		if i == 0 || v.Compare(lowest) < 0 {
			lowest = v
		}
		if v.Compare(highest) > 0 {
			highest = v
		}
	}
	return lowest, highest
}

// UID identifies one cluster for its whole life, across generations.
type UID string

// GenerationID numbers the generations of a cluster, attempts that never committed included.
type GenerationID int

// Base is the starting state of a generation, as it is kept in the store.
type Base struct {
	// SHA256 is that of the stored object.
	SHA256 string `json:"sha256"`
	// Bytes is its size once unpacked.
	Bytes int64 `json:"bytes"`
	// Revision is where both the v3 revision and the v2 index start.
	Revision int64 `json:"revision"`
	// API says which keyspace holds the data, and ServesV2 whether keys remain that need the v2 API.
	API      API  `json:"api"`
	ServesV2 bool `json:"servesV2,omitempty"`
	// Holds says in words what it was made from.
	Holds string `json:"holds,omitempty"`
}

// API names a keyspace.
type API string

// The keyspaces.
const (
	V2 API = "v2"
	V3 API = "v3"
)
