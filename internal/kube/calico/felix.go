package calico

import (
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// A felixType converts a setting's text to JSON. A nil result leaves the field out.
type felixType func(text string) (json.RawMessage, error)

func encoded[T any](value T, err error) (json.RawMessage, error) {
	raw, _ := json.Marshal(value)
	return raw, err
}

func felixText(text string) (json.RawMessage, error) {
	if text == "" {
		return nil, nil
	}
	return encoded(text, nil)
}

func felixDuration(unit time.Duration) felixType {
	return func(text string) (json.RawMessage, error) {
		n, err := strconv.ParseFloat(text, 64)
		n *= float64(unit)
		return encoded(time.Duration(n).String(), errors.Join(err, unless(math.Abs(n) < math.MaxInt64, "out of range")))
	}
}

func felixPorts(text string) (json.RawMessage, error) {
	type protocolPort struct {
		Protocol string `json:"protocol"`
		Port     uint64 `json:"port"`
	}
	var ports []protocolPort
	if text == "none" {
		return json.RawMessage("[]"), nil
	}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.Trim(item, " ")
		if item == "" {
			continue
		}
		kind, number, named := strings.Cut(strings.ToUpper(item), ":")
		if !named {
			kind, number = "TCP", item
		}
		n, err := strconv.ParseUint(number, 10, 16)
		if err != nil || kind != "TCP" && kind != "UDP" {
			return nil, strconv.ErrSyntax
		}
		ports = append(ports, protocolPort{kind, n})
	}
	return encoded(ports, nil)
}

// felixTypes lists Felix's settings by type. The first field completes the error message "... is not".
var felixTypes = []struct {
	is      string
	convert felixType
	names   string
}{
	{"true or false", func(text string) (json.RawMessage, error) { return encoded(strconv.ParseBool(text)) },
		`Ipv6Support IpInIpEnabled UseInternalDataplaneDriver IgnoreLooseRPF EndpointReportingEnabled
		DisableConntrackInvalidCheck HealthEnabled PrometheusMetricsEnabled PrometheusGoMetricsEnabled
		PrometheusProcessMetricsEnabled UsageReportingEnabled DebugDisableLogDropping VXLANEnabled XDPEnabled GenericXDPEnabled`},
	{"a whole number", func(text string) (json.RawMessage, error) { return encoded(strconv.ParseInt(text, 10, 64)) },
		`IpInIpMtu MaxIpsetSize MetadataPort HealthPort PrometheusMetricsPort VXLANMTU VXLANPort VXLANVNI`},
	{"a decimal number of 32 bits", func(text string) (json.RawMessage, error) { return encoded(strconv.ParseUint(text, 10, 32)) },
		`IptablesMarkMask`},
	{"a number of seconds", felixDuration(time.Second),
		`RouteRefreshInterval IptablesRefreshInterval IpsetsRefreshInterval IptablesPostWriteCheckIntervalSecs
		IptablesLockTimeoutSecs NetlinkTimeoutSecs ReportingIntervalSecs ReportingTTLSecs EndpointReportingDelaySecs
		UsageReportingInitialDelaySecs UsageReportingIntervalSecs
		DebugSimulateCalcGraphHangAfter DebugSimulateDataplaneHangAfter XDPRefreshInterval`},
	{"a number of milliseconds", felixDuration(time.Millisecond), `IptablesLockProbeIntervalMillis`},
	{"text", felixText,
		`DataplaneDriver IptablesLockFilePath MetadataAddr InterfacePrefix InterfaceExclude ChainInsertMode DefaultEndpointToHostAction
		IptablesFilterAllowAction IptablesMangleAllowAction LogPrefix LogFilePath HealthHost PolicySyncPathPrefix DebugMemoryProfilePath
		OpenstackRegion IptablesNATOutgoingInterfaceFilter`},
	{"a log level", func(text string) (json.RawMessage, error) { return felixText(level(text)) },
		`LogSeverityFile LogSeverityScreen LogSeveritySys`},
	{"a list such as tcp:22,udp:68", felixPorts, `FailsafeInboundHostPorts FailsafeOutboundHostPorts`},
	{"convertible, whatever it holds", func(string) (json.RawMessage, error) { return nil, errors.ErrUnsupported },
		`KubeNodePortRanges NATPortRange ExternalNodesCIDRList`},
}

// xdpRefresh keeps its capitals, and is written even when it is null, since Calico 3 does both.
const xdpRefresh = "XDPRefreshInterval"

var felixFields = map[string]string{
	"IpInIpEnabled": "ipipEnabled", "IpInIpMtu": "ipipMTU", "XDPEnabled": "xdpEnabled", xdpRefresh: xdpRefresh,
	"VXLANEnabled": "vxlanEnabled", "VXLANMTU": "vxlanMTU", "VXLANPort": "vxlanPort", "VXLANVNI": "vxlanVNI",
}

func felixField(name string) string {
	if field, ok := felixFields[name]; ok {
		return field
	}
	return strings.ToLower(name[:1]) + strings.TrimSuffix(strings.TrimSuffix(name[1:], "Secs"), "Millis")
}

func (c *converter) configuration() {
	const global = "v1/config"
	text := func(name string) string { value, _ := c.use(global + "/" + name); return value }
	emit(c, global, kindClusterInformation, metadata{Name: "default"}, struct {
		GUID    string `json:"clusterGUID,omitempty"`
		Type    string `json:"clusterType,omitempty"`
		Version string `json:"calicoVersion,omitempty"`
		Ready   bool   `json:"datastoreReady"`
	}{GUID: text("ClusterGUID"), Type: text("ClusterType"), Version: text("CalicoVersion")})
	c.felix(global, "default")
	c.eachDir(func(path, host string) { c.felix(path+"/config", "node."+nodeName(host)) }, "v1/host")
}

func (c *converter) felix(dir, name string) {
	spec, found := map[string]json.RawMessage{xdpRefresh: nil}, false
	for _, t := range felixTypes {
		for setting := range strings.FieldsSeq(t.names) {
			text, ok := c.use(dir + "/" + setting)
			if !ok {
				continue
			}
			found = true
			raw, err := t.convert(text)
			c.check(dir+"/"+setting, unless(err == nil, "%s is not %s: correct or delete it", cluster.Quote(text), t.is))
			if raw != nil {
				spec[felixField(setting)] = raw
			}
		}
	}
	if found {
		emit(c, dir, kindFelixConfiguration, metadata{Name: name}, spec)
	}
}
