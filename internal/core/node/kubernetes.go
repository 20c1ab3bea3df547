package node

import (
	"log/slog"
	"reflect"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// TendAPIServer reads kube-apiserver's manifest and probes it, and sets its backend as the planner says of the View.
// It ends in [APIServerTended].
type TendAPIServer struct{ View cluster.View }

// APIServerTended has the report, which is nil if this agent's cluster serves no apiserver on this master.
type APIServerTended struct{ Report *cluster.APIServer }

// CheckSoleAPIServer looks for a second manifest of kube-apiserver. It ends in [SoleAPIServerChecked].
type CheckSoleAPIServer struct{}

// SoleAPIServerChecked names it.
type SoleAPIServerChecked struct{ Problem string }

// SettleAdoption notes on disk that every master has been adopted. It ends in [AdoptionSettled].
type SettleAdoption struct{}

// AdoptionSettled is the answer.
type AdoptionSettled struct{ Done bool }

// GiveBackTurn lets the next master adopt its member. It ends in [TurnGivenBack].
type GiveBackTurn struct{}

// TurnGivenBack is the answer.
type TurnGivenBack struct{ Done bool }

// WatchOldPod looks whether the pod that was retired has come back. It ends in [OldPodWatched].
type WatchOldPod struct{}

// OldPodWatched says so if it has.
type OldPodWatched struct{ Problem string }

type kubeState struct {
	tending, checkingSole, settling, givingBack, watchingOld routine
	// tended is the generation that was committed when the apiserver was last tended.
	tended    cluster.GenerationID
	holdsTurn bool
}

func (n *Node) followKubernetes() {
	if n.config.WatchesAPIServer {
		n.followAPIServer()
	}
	if n.config.Adopted {
		n.finishAdoption()
	} else if r := n.record(); r.Formed() && len(r.Inherited) > n.config.Inherited && n.shutdown.exit == nil {
		n.log(slog.LevelInfo, "starting over, to serve clients as the adopted members do")
		n.shutDown(Exit{StartOver: true})
	}
}

func (n *Node) followAPIServer() {
	const kubeletRescans = 20 * time.Second
	k, s, r := &n.kube, n.view.Self.APIServer, n.record()
	period := 2 * time.Second
	if s != nil && (s.Saved != "" || s.Starting || r != nil && r.Operation != nil) {
		period = 250 * time.Millisecond
	}
	if committed := n.view.Self.Saved.Committed; committed != k.tended {
		k.tended, k.tending.hurried = committed, true
	}
	if n.due(&k.tending, period) {
		n.emit(&TendAPIServer{View: n.view})
	}
	if n.config.NamesAPIServer && n.due(&k.checkingSole, kubeletRescans) {
		n.emit(CheckSoleAPIServer{})
	}
}

func (e APIServerTended) apply(n *Node) {
	n.ended(&n.kube.tending)
	n.news = n.news || !reflect.DeepEqual(e.Report, n.view.Self.APIServer)
	n.view.Self.APIServer = e.Report
}

func (e SoleAPIServerChecked) apply(n *Node) {
	n.ended(&n.kube.checkingSole)
	n.warn(cluster.CodeAPIServerDuplicate, e.Problem)
}

// finishAdoption does what is left to do once the host has taken the member over.
func (n *Node) finishAdoption() {
	k, r := &n.kube, n.record()
	if n.view.Self.Adopted != nil && r.Formed() && len(r.Current.Unmanaged()) == 0 && n.due(&k.settling, time.Second) {
		n.emit(SettleAdoption{})
	}
	if k.holdsTurn && n.currentInstance().Health.Serving && n.due(&k.givingBack, time.Second) {
		n.emit(GiveBackTurn{})
	}
	if n.due(&k.watchingOld, 2*time.Second) {
		n.emit(WatchOldPod{})
	}
}

func (e AdoptionSettled) apply(n *Node) {
	n.ended(&n.kube.settling)
	if e.Done {
		update(n, &n.view.Self.Adopted, nil)
	}
}

func (e TurnGivenBack) apply(n *Node) {
	n.ended(&n.kube.givingBack)
	n.kube.holdsTurn = !e.Done
}

func (e OldPodWatched) apply(n *Node) {
	n.ended(&n.kube.watchingOld)
	n.warn(cluster.CodeOldPodBack, e.Problem)
}
