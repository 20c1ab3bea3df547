package cluster

import (
	"fmt"
	"regexp"
	"strings"
)

// Name identifies an agent and its etcd member.
type Name string

// A name ends up in hosts files, DNS, store keys and etcd's flags, so it must be inert in all of them.
var namePattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)

// ParseName checks that text can serve as a member's name.
func ParseName(text string) (Name, error) {
	if !namePattern.MatchString(text) || strings.Contains(text, "..") {
		return "", fmt.Errorf("%s cannot be a member name: use up to 63 letters, digits, hyphens and dots, "+
			"beginning and ending with a letter or digit", Quote(text))
	}
	return Name(text), nil
}
