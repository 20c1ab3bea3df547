package kube

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// word is one argument of a program, with its position in the container's argv.
type word struct {
	text string
	item int // an index into argv
	// from and to are its byte range within that item. If inScript is set, the item is a shell script.
	from, to int
	inScript bool
	// unknown is true if part of it is decided only when the container starts.
	unknown bool
}

var (
	shells    = []string{"sh", "bash", "ash", "dash"}
	shellRuns = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
	// wrappers run the program that follows them.
	wrappers  = []string{"exec", "env", "nice", "ionice", "go-runner", "kube-log-runner", "hyperkube"}
	reference = regexp.MustCompile(`\$\$|\$\([A-Za-z_][A-Za-z0-9_]*\)`)
)

// arguments returns the arguments with which the container runs one of the programs, and false if it runs none of
// them. usesEntrypoint means that the container sets no command, so the image's name tells what it runs.
func (c *container) arguments(programs []string, usesEntrypoint bool) (words []word, runs bool, err error) {
	for _, item := range c.argv {
		c.left.take(item)
	}
	if c.left.spent() {
		return nil, false, errLongCommand
	}
	c.values = map[string]string{}
	for _, e := range c.Env {
		if e.ValueFrom.IsZero() {
			c.values[e.Name] = e.Value
		}
	}
	if len(c.argv) > 0 && slices.Contains(shells, path.Base(c.argv[0])) {
		if i := slices.IndexFunc(c.argv, shellRuns.MatchString); i > 0 && i+1 < len(c.argv) {
			return c.scriptArguments(i+1, programs)
		}
	}
	for i, item := range c.argv {
		w := word{item: i, to: len(item)}
		w.text = reference.ReplaceAllStringFunc(item, func(ref string) string {
			if ref == "$$" {
				return "$"
			}
			return c.variable(ref[2:len(ref)-1], &w)
		})
		words = append(words, w)
	}
	if after, ok := afterProgram(words, programs); ok {
		return after, true, nil
	}
	image, _, _ := strings.Cut(path.Base(c.Image), ":")
	image = strings.TrimSuffix(strings.TrimSuffix(image, "-amd64"), "-arm64")
	return words, usesEntrypoint && slices.Contains(programs, image), nil
}

// variable returns a value from the container's environment, or marks the word as unknown.
func (c *container) variable(name string, in *word) string {
	value, known := c.values[name]
	in.unknown = in.unknown || !known
	return c.left.take(value)
}

// afterProgram returns the words that follow the program's name. Only wrappers, with their options and variable
// assignments, may come before it.
func afterProgram(words []word, programs []string) ([]word, bool) {
	for i, w := range words {
		if slices.Contains(programs, path.Base(w.text)) && !strings.Contains(w.text, "=") {
			return words[i+1:], true
		}
		wrapperOption := i > 0 && (strings.HasPrefix(w.text, "-") || strings.Contains(w.text, "="))
		if !wrapperOption && !slices.Contains(wrappers, path.Base(w.text)) {
			break
		}
	}
	return nil, false
}

func (c *container) scriptArguments(item int, programs []string) (words []word, runs bool, err error) {
	if brackets(c.argv[item]) > maxBrackets {
		return nil, false, errManyBrackets
	}
	script, err := syntax.NewParser().Parse(strings.NewReader(c.argv[item]), "")
	if err != nil {
		return nil, false, errors.New("a container's shell script cannot be parsed")
	}
	for node := range syntax.Preorder(script) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		all := make([]word, len(call.Args))
		for i, arg := range call.Args {
			all[i] = word{item: item, from: int(arg.Pos().Offset()), to: int(arg.End().Offset()), inScript: true}
			all[i].text = c.unquote(arg.Parts, &all[i])
		}
		if after, ok := afterProgram(all, programs); ok && runs {
			return nil, false, fmt.Errorf("its shell script runs %s more than once", programs[0])
		} else if ok {
			words, runs = after, true
		}
	}
	return words, runs, nil
}

var escaped = regexp.MustCompile(`\\(.)`)

// unquote returns the text of a word's parts. It marks the word as unknown if the shell may make something else of
// it.
func (c *container) unquote(parts []syntax.WordPart, w *word) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(escaped.ReplaceAllString(part.Value, "$1"))
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			text.WriteString(c.unquote(part.Parts, w))
		case *syntax.ParamExp:
			w.unknown = w.unknown || part.Param == nil || part.Exp != nil
			if part.Param != nil {
				value := c.variable(part.Param.Value, w)
				text.WriteString(value)
				w.unknown = w.unknown || strings.ContainsAny(value, " \t\n") // the shell may split it
			}
		default:
			w.unknown = true
		}
	}
	return text.String()
}

// flag is one setting on a command line. at is the word that holds its value.
type flag struct {
	name, value string
	at          word
}

// flags reads "--name=value", "--name value" and "--name", with one dash or two.
func (p *pod) flags() (flags []flag, err error) {
	for i := 0; i < len(p.words); i++ {
		w := p.words[i]
		name, value, joined := strings.Cut(strings.TrimLeft(w.text, "-"), "=")
		switch {
		case w.unknown && (!joined || !strings.HasPrefix(w.text, "-")):
			return nil, errors.New("some of its flags come from a variable: write them out")
		case !strings.HasPrefix(w.text, "-"):
			continue
		case joined:
		case i+1 < len(p.words) && !strings.HasPrefix(p.words[i+1].text, "-") && !p.words[i+1].unknown:
			i++
			w, value = p.words[i], p.words[i].text
		default:
			value = "true"
		}
		flags = append(flags, flag{strings.ReplaceAll(name, "_", "-"), value, w})
	}
	return flags, nil
}

// last returns the last flag with a name, which is the one that takes effect.
func last(flags []flag, name string) (flag, bool) {
	for _, f := range slices.Backward(flags) {
		if f.name == name {
			return f, true
		}
	}
	return flag{}, false
}
