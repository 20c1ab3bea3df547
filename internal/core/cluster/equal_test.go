package cluster

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// changeEach calls seen once for each value within v, while that value alone is changed.
func changeEach(v reflect.Value, path string, seen func(path string)) {
	was := reflect.New(v.Type()).Elem()
	was.Set(v)
	defer v.Set(was)
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1, 0)))
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			changeEach(value, path+"."+field.Name, seen)
		}
		return
	case (kind == reflect.Pointer || kind == reflect.Slice) && !v.IsNil():
		if kind == reflect.Slice {
			changeEach(v.Index(0), path, seen)
		} else {
			changeEach(v.Elem(), path, seen)
		}
		return
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
	case kind == reflect.String:
		v.SetString("changed")
	case kind == reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
	seen(path)
}

func TestEveryFieldOfAGoalIsCompared(t *testing.T) {
	var goal Goal
	changeEach(reflect.ValueOf(&goal).Elem(), "Goal", func(path string) {
		if goal.Equal(Goal{}) {
			t.Errorf("%s is not compared", path)
		}
	})
	if !goal.Equal(Goal{}) {
		t.Error("two empty goals differ")
	}
}

func TestOnlyFiguresAreLeftOutOfAStatusesState(t *testing.T) {
	full := func() *Status {
		return &Status{
			Members: []MemberStatus{{APIServer: &APIServerStatus{}}}, Operation: &Progress{}, LastOperation: &Outcome{}, LastBackup: &BackupStatus{},
		}
	}
	moving, status := []string{".UpdatedAt", ".RestorableTo", ".JournalThrough", ".CopiedThrough"}, full()
	changeEach(reflect.ValueOf(status).Elem(), "", func(path string) {
		if want := slices.Contains(moving, path) || strings.Contains(path, ".Figures."); SameState(status, full()) != want {
			t.Errorf("after a change of %s, the state is the same: %v, want %v", path, !want, want)
		}
	})
}

func TestATableIsAnObjectInOrder(t *testing.T) {
	var table Table[Name, int]
	if err := json.Unmarshal([]byte(`{"c":3,"a":1}`), &table); err != nil {
		t.Fatal(err)
	}
	table.Set("b", 1)
	table.Set("b", 2)
	raw, _ := json.Marshal(table)
	if want := (Table[Name, int]{{"a", 1}, {"b", 2}, {"c", 3}}); !slices.Equal(table, want) || string(raw) != `{"a":1,"b":2,"c":3}` {
		t.Errorf("got %v, as %s", table, raw)
	}
	if table.Get("c") != 3 || table.Get("d") != 0 || table.Find("d") != nil {
		t.Errorf("%v has %d for c, and %d for d", table, table.Get("c"), table.Get("d"))
	}
}
