package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// variableKind says what a variable of the environment holds, and so how it is passed on.
type variableKind int

const (
	setting variableKind = iota
	address              // a URL, which may have a password in it
	secret
	file
	rotatedFile // replaced while the agent runs, so that its directory is mounted
	directories // separated by colons
)

// variables are those that the clouds' SDKs, Go's HTTP client and Go's TLS read.
var variables = []struct {
	kind  variableKind
	names string
}{
	{setting, `AWS_REGION AWS_DEFAULT_REGION AWS_PROFILE AWS_DEFAULT_PROFILE AWS_ROLE_ARN AWS_ROLE_SESSION_NAME
		AWS_IGNORE_CONFIGURED_ENDPOINT_URLS AWS_USE_FIPS_ENDPOINT AWS_USE_DUALSTACK_ENDPOINT AWS_S3_USE_ARN_REGION
		AWS_REQUEST_CHECKSUM_CALCULATION AWS_RESPONSE_CHECKSUM_VALIDATION AWS_CONTAINER_CREDENTIALS_RELATIVE_URI
		AWS_EC2_METADATA_DISABLED AWS_EC2_METADATA_V1_DISABLED AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE`},
	{address, `AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL_ROUTE_53 AWS_ENDPOINT_URL_STS
		AWS_EC2_METADATA_SERVICE_ENDPOINT AWS_CONTAINER_CREDENTIALS_FULL_URI HTTP_PROXY HTTPS_PROXY http_proxy https_proxy`},
	{setting, `NO_PROXY no_proxy`},
	{secret, `AWS_ACCESS_KEY_ID AWS_ACCESS_KEY AWS_SECRET_ACCESS_KEY AWS_SECRET_KEY AWS_SESSION_TOKEN
		AWS_CONTAINER_AUTHORIZATION_TOKEN`},
	{file, `AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE AWS_CA_BUNDLE SSL_CERT_FILE`},
	{rotatedFile, `AWS_WEB_IDENTITY_TOKEN_FILE AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE`},
	{directories, `SSL_CERT_DIR`},
	{setting, `GOOGLE_CLOUD_QUOTA_PROJECT STORAGE_EMULATOR_HOST
		AZURE_STORAGE_ACCOUNT AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_AUTHORITY_HOST AZURE_TOKEN_CREDENTIALS`},
	{secret, `AZURE_STORAGE_CONNECTION_STRING AZURE_CLIENT_SECRET AZURE_CLIENT_CERTIFICATE_PASSWORD`},
	{file, `GOOGLE_APPLICATION_CREDENTIALS AZURE_CLIENT_CERTIFICATE_PATH`},
	{rotatedFile, `AZURE_FEDERATED_TOKEN_FILE`},
}

// Clouds says whose services an agent uses.
type Clouds struct{ AWS, Google, Azure bool }

// read reports whether the agent reads a variable.
func (c Clouds) read(name string) bool {
	switch prefix, _, _ := strings.Cut(name, "_"); prefix {
	case "AWS":
		return c.AWS
	case "GOOGLE", "STORAGE":
		return c.Google
	case "AZURE":
		return c.Azure
	}
	return true
}

// Inherit gives the agent the variables that say how to reach the store, Route53 and the download mirror, and the
// files that they name. It passes on only the variables of the clouds in use. Anyone who may list pods or units can read
// a manifest, so secrets are left out, with a warning that does not show their values.
func (a *Agent) Inherit(getenv func(string) string, uses Clouds) (warnings []string) {
	var secrets []string
	for _, group := range variables {
		for name := range strings.FieldsSeq(group.names) {
			switch value := valueOf(getenv, name); {
			case value == "", !uses.read(name):
			case group.kind == secret:
				secrets = append(secrets, name)
			case group.kind == address && strings.ContainsAny(value, "@?"):
				warnings = append(warnings, name+" is left out, since it may hold a password: "+
					"give it to the agent in a file that only root can read, or use a URL without one")
			default:
				if err := a.inherit(name, value, group.kind); err != nil {
					warnings = append(warnings, fmt.Sprintf("%s is left out: %v", name, err))
				}
			}
		}
	}
	if len(secrets) > 0 {
		advice := "give the master an instance role, or put them in a file and set AWS_SHARED_CREDENTIALS_FILE"
		if uses.Azure {
			advice = "give the master a managed identity, or give them to the agent in a file that only root can read"
		}
		warnings = append(warnings, fmt.Sprintf("credentials are left out (%s): %s", strings.Join(secrets, ", "), advice))
	}
	return warnings
}

// profileFiles are where the SDK looks for a profile, relative to $HOME. Neither a unit nor a pod has that directory.
var profileFiles = map[string]string{"AWS_CONFIG_FILE": ".aws/config", "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials"}

func valueOf(getenv func(string) string, name string) string {
	value := strings.TrimSpace(getenv(name))
	if value != "" || profileFiles[name] == "" || getenv("AWS_PROFILE")+getenv("AWS_DEFAULT_PROFILE") == "" {
		return value
	}
	usual := filepath.Join(getenv("HOME"), profileFiles[name])
	if _, err := os.Stat(usual); err != nil {
		return ""
	}
	return usual
}

func (a *Agent) inherit(name, value string, kind variableKind) error {
	var paths []string
	switch kind {
	case file, rotatedFile:
		paths = []string{value}
	case directories:
		paths = filepath.SplitList(value)
	case setting, address, secret:
		a.Env = append(a.Env, name+"="+value)
		return nil
	}
	var mounts []Path
	for i, path := range paths {
		// kubelet would wait for ever for a path that does not exist.
		if _, err := os.Stat(path); err != nil {
			return err
		}
		paths[i], _ = filepath.Abs(path)
		if kind == rotatedFile {
			mounts = append(mounts, Path{Path: filepath.Dir(paths[i])})
		} else {
			mounts = append(mounts, Path{Path: paths[i], File: kind == file})
		}
	}
	a.Env, a.Paths = append(a.Env, name+"="+strings.Join(paths, ":")), append(a.Paths, mounts...)
	return nil
}
