package cloud

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

const sessionToken, roleKey = "session", "ROLEKEY"

// Env points the AWS SDK at an [Instance] that is served at a URL on loopback, for both EC2 and instance metadata.
func Env(url string) []string {
	return []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + url, "AWS_ENDPOINT_URL_EC2=" + url}
}

func (in *Instance) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/latest/") {
		in.serveMetadata(w, r)
	} else {
		in.serveEC2(w, r)
	}
}

// serveMetadata asks for a session token, as kops' instances do.
func (in *Instance) serveMetadata(w http.ResponseWriter, r *http.Request) {
	const lifetime = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	value, found := map[string]string{
		"instance-id": in.ID, "local-ipv4": in.Address.String(), "services/domain": "amazonaws.invalid",
		"placement/region": Region, "placement/availability-zone": Region + in.Zone, "iam/security-credentials/": "masters",
		"iam/security-credentials/masters": fmt.Sprintf(`{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": "testtest", `+
			`"Token": "token", "Expiration": %q}`, roleKey, time.Now().Add(6*time.Hour).UTC().Format(time.RFC3339)),
		"/latest/dynamic/instance-identity/document": fmt.Sprintf(`{"region": %q}`, Region),
	}[strings.TrimPrefix(r.URL.Path, "/latest/meta-data/")]
	switch {
	case r.Method == http.MethodPut && r.URL.Path == "/latest/api/token":
		w.Header().Set(lifetime, r.Header.Get(lifetime))
		fmt.Fprint(w, sessionToken)
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != sessionToken:
		w.WriteHeader(http.StatusUnauthorized)
	case !found:
		w.WriteHeader(http.StatusNotFound)
	default:
		fmt.Fprint(w, value)
	}
}

// serveEC2 allows what kops' IAM policy does. It also refuses a device name that is taken, as EC2 does and moto does not.
func (in *Instance) serveEC2(w http.ResponseWriter, r *http.Request) {
	refuse := func(code string) {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, "<Response><Errors><Error><Code>%s</Code><Message>refused</Message></Error></Errors></Response>", code)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	action, device, signed := r.FormValue("Action"), r.FormValue("Device"), r.Header.Get("Authorization")
	allowed := action == "DescribeVolumes" || action == "DescribeInstances" || action == "AttachVolume"
	switch {
	case !allowed || !strings.Contains(signed, "Credential="+roleKey+"/") || !strings.Contains(signed, "/"+Region+"/ec2/"):
		in.cloud.t.Errorf("kops' IAM policy does not allow %s with %s", action, signed)
		refuse("UnauthorizedOperation")
		return
	case in.EC2Down.Load():
		refuse("Unavailable")
		return
	case in.devices[device]:
		refuse("InvalidParameterValue")
		return
	}
	status, body, err := in.cloud.post(r.PostForm)
	if err != nil {
		status = http.StatusBadGateway
	}
	if action == "AttachVolume" && status == http.StatusOK {
		in.devices[device] = true
	}
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
