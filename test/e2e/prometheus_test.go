package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// The helpers in this file scrape real agents, and have promtool evaluate the shipped rules on what they said.
// The last scrape is repeated for minutesHeld, which outlasts every rule's "for".

const minutesHeld = 35

func httpAddress(a *rig.Agent) string { return netip.AddrPortFrom(a.Address, 3986).String() }

// scrape has the value of each series. A timestamp counts from the moment of the scrape, so that it keeps its age.
type scrape map[string]float64

func keepsItsAge(series string) bool {
	return strings.Contains(series, "_timestamp_seconds") && !strings.Contains(series, "agent_start")
}

// prometheus has the scrapes so far, which stand a minute apart.
type prometheus struct {
	world
	promtool string
	scrapes  []scrape
}

// prometheus takes the first scrape.
func (w world) prometheus() *prometheus {
	p := &prometheus{world: w, promtool: testenv.Program(w.t, "promtool")}
	p.remember()
	return p
}

func (p *prometheus) remember() { p.scrapes = append(p.scrapes, p.scrape()) }

func (p *prometheus) scrape() scrape {
	s := scrape{}
	for _, a := range p.Agents {
		target := fmt.Sprintf(`job="main",instance=%q`, a.Name)
		metrics, err := operator.Agent(httpAddress(a)).Get(p.t.Context(), "/metrics")
		if s["up{"+target+"}"] = 0; err == nil {
			s["up{"+target+"}"] = 1
		}
		for line := range strings.Lines(string(metrics)) {
			if !strings.HasPrefix(line, "etcd_pilot_") {
				continue
			}
			series, text, _ := strings.Cut(strings.TrimSpace(line), " ")
			value, err := strconv.ParseFloat(text, 64)
			must(p.t, err)
			if keepsItsAge(series) {
				value -= float64(time.Now().Unix())
			}
			name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
			s[name+"{"+target+","+labels+"}"] = value
		}
	}
	return s
}

// inputSeries writes the scrapes as promtool reads them.
func inputSeries(scrapes []scrape) (input []map[string]string) {
	values := map[string][]string{}
	for minute, s := range scrapes {
		for series, value := range s {
			if values[series] == nil {
				values[series] = slices.Repeat([]string{"_"}, len(scrapes))
			}
			if keepsItsAge(series) {
				value += float64(60 * minute)
			}
			values[series][minute] = strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
	for series, all := range values {
		input = append(input, map[string]string{"series": series, "values": strings.Join(all, " ")})
	}
	return input
}

// shows scrapes until each expression has a result.
func (p *prometheus) shows(expressions ...string) {
	p.t.Helper()
	type object = map[string]any
	testenv.Poll(p.t, limit, time.Second, func() error {
		scrapes := slices.Concat(p.scrapes, slices.Repeat([]scrape{p.scrape()}, minutesHeld))
		var checks []object
		for _, expr := range expressions {
			checks = append(checks, object{
				"expr": "group(" + expr + ")", "eval_time": fmt.Sprint(len(scrapes)-1, "m"), "exp_samples": []object{{"labels": "{}", "value": 1}},
			})
		}
		test, err := json.Marshal(object{
			"rule_files": []string{filepath.Join(testenv.Root(), "images", "alerts.yaml")},
			"tests":      []object{{"interval": "1m", "input_series": inputSeries(scrapes), "promql_expr_test": checks}},
		})
		must(p.t, err)
		if out, err := exec.Command(p.promtool, "test", "rules", p.saved("rules-test.json", test)).CombinedOutput(); err != nil {
			return fmt.Errorf("promtool: %w\n%s", err, out)
		}
		return nil
	})
}

// firing is an expression for an alert that fires, with any further labels as in `code="no-space"`.
func firing(alert string, labels ...string) string {
	return fmt.Sprintf(`ALERTS{alertstate="firing",alertname="EtcdPilot%s",%s}`, alert, strings.Join(labels, ","))
}

const (
	nothingFires = `absent(ALERTS)`
	nothingPages = `absent(ALERTS{severity="critical"})`
)
