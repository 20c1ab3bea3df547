package manifest

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlyTheStoresCloudIsPassedOnAndNoSecret(t *testing.T) {
	environment := map[string]string{
		"AWS_REGION": "r", "GOOGLE_APPLICATION_CREDENTIALS": os.DevNull,
		"AZURE_STORAGE_ACCOUNT": "acct", "AZURE_STORAGE_CONNECTION_STRING": "AccountKey=hidden",
	}
	for uses, want := range map[Clouds]string{
		{AWS: true}: "AWS_REGION=r", {Google: true}: "GOOGLE_APPLICATION_CREDENTIALS=" + os.DevNull, {Azure: true}: "AZURE_STORAGE_ACCOUNT=acct",
	} {
		var a Agent
		warned := strings.Join(a.Inherit(func(name string) string { return environment[name] }, uses), "\n")
		leftOut := strings.Contains(warned, "AZURE_STORAGE_CONNECTION_STRING")
		if !slices.Equal(a.Env, []string{want}) || leftOut != uses.Azure || strings.Contains(warned, "hidden") {
			t.Errorf("%+v gave %q, and the warnings %q", uses, a.Env, warned)
		}
	}
}
