package cluster

import "slices"

// Severity says how urgent a problem is.
type Severity string

// The severities.
const (
	// Critical is for whatever stops writes or backups.
	Critical Severity = "critical"
	Warning  Severity = "warning"
)

// Problem is a warning in a form that scripts can rely on.
type Problem struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	// Member is the master that it concerns, or "" if it concerns the whole cluster.
	Member Name   `json:"member"`
	Text   string `json:"text"`
}

// NewProblem returns a problem with the severity that belongs to its code.
func NewProblem(code Code, member Name, text string) Problem {
	return Problem{Code: code, Severity: code.Severity(), Member: member, Text: text}
}

// Problems are in the order in which they are shown.
type Problems []Problem

// Has reports whether one of the problems has the code.
func (ps Problems) Has(code Code) bool {
	return slices.ContainsFunc(ps, func(p Problem) bool { return p.Code == code })
}

// Critical returns those that stop writes or backups.
func (ps Problems) Critical() Problems {
	return slices.DeleteFunc(slices.Clone(ps), func(p Problem) bool { return p.Severity != Critical })
}

// Texts returns the problems' sentences. The result is never nil, so that JSON shows it as a list.
func (ps Problems) Texts() []string {
	texts := make([]string, len(ps))
	for i, p := range ps {
		texts[i] = p.Text
	}
	return texts
}

// withCodes returns the problems, or the warnings if they come from a release that had no codes.
func withCodes(problems Problems, warnings []string, member Name) Problems {
	if len(problems) > 0 {
		return problems
	}
	problems = Problems{}
	for _, text := range warnings {
		problems = append(problems, NewProblem(CodeUnclassified, member, text))
	}
	return problems
}

// Warn adds one of the master's own warnings to its report. It fills Warnings too, which is all that an older leader reads.
func (r *Report) Warn(code Code, text string) {
	r.Problems = append(slices.Clip(r.Problems), NewProblem(code, r.Name, text))
	r.Warnings = append(slices.Clip(r.Warnings), text)
}

// AllProblems returns the master's own warnings, whichever release its agent is.
func (r *Report) AllProblems() Problems { return withCodes(r.Problems, r.Warnings, r.Name) }
