package ship

import (
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestEveryAlertLinksToAHeadingOfTheRunbook(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, "images", "alerts.yaml")), &file))
	anchors := map[string]bool{}
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(read(t, "docs", "runbook.md"), -1) {
		anchors[strings.NewReplacer(" ", "-", ",", "", "'", "").Replace(strings.ToLower(heading[1]))] = true
	}
	for _, rule := range file.Groups[0].Rules {
		_, link, _ := strings.Cut(rule.Annotations["runbook_url"], "/docs/runbook.md#")
		// A link by the label "code" is good for any code, since the planner's tests hold that each has its heading.
		names := strings.Fields(regexp.MustCompile(`\{\{.*?\}\}`).ReplaceAllString(link, " "))
		if len(names) == 0 && (link != "{{ $labels.code }}" || !strings.Contains(rule.Expr, "by (job, code)")) {
			t.Errorf("%s has no link", rule.Alert)
		}
		for _, codes := range regexp.MustCompile(`code(?:=|!~)"(.*?)"`).FindAllStringSubmatch(rule.Expr, -1) {
			names = append(names, strings.Split(codes[1], "|")...)
		}
		for _, name := range names {
			if !anchors[name] {
				t.Errorf("%s names %s, which is no heading of the runbook", rule.Alert, name)
			}
		}
	}
}
