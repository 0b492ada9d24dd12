package invalidation

import (
	"net/url"
	"slices"
	"strings"
	"testing"
)

func TestAPrefixIsWholeSegments(t *testing.T) {
	deep := strings.Repeat("/a", 40)
	for _, c := range []struct {
		prefix, path string
		covers       bool
	}{
		{"/p/", "/p/1", true}, {"/p", "/p/1/x", true}, {"/p/", "/p", true}, {"/p/1", "//p//1/", true}, {deep, deep + "/b", true},
		{"/p", "/p1", false}, {"/p/1", "/p/10", false}, {"/p/1", "/p", false}, {"/p", "/q/p", false}, {"/a/b", "/ab", false},
	} {
		if got := slices.Contains(slices.Collect(prefixes(c.path)), Prefix(c.prefix)); got != c.covers {
			t.Errorf("%s covers %s: %v", c.prefix, c.path, got)
		}
	}
	if Prefix("/") != All || len(slices.Collect(prefixes(deep))) > 16 {
		t.Error("the root is not everything, or a deep path has a tag for every segment")
	}
}

func FuzzCanonicalQuery(f *testing.F) {
	for _, query := range []string{"a=1&b=2", "b=2&a=1", "a=2&a=1", "a", "a=&", "=1", "a=1=2", "a=%31", "a=b+c", "a=1;b=2", "a=%zz", "é=~"} {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		want := query
		if values, err := url.ParseQuery(query); err == nil {
			want = values.Encode()
		}
		if got := canonicalQuery(query); got != want {
			t.Errorf("%q is spelt %q, want %q", query, got, want)
		}
	})
}

func FuzzOnlyTheRootIsAPrefixOfEverything(f *testing.F) {
	for _, target := range []string{"/", "//p", "///", "/%2F", "https://shop.test", "https://shop.test/", "/#/p", "/?p", "/p/", "/p/../"} {
		f.Add(target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		tag, err := ParsePrefix(target)
		if err != nil || tag != All {
			return
		}
		_, afterScheme, isURL := strings.Cut(target, "://")
		if target != "/" && (!isURL || strings.Index(afterScheme, "/") != len(afterScheme)-1) {
			t.Errorf("%q purges everything", target)
		}
	})
}

// The values are the previous release's, whose nodes must still understand ours.
func TestTagsKeepTheirValues(t *testing.T) {
	for got, want := range map[Tag]Tag{
		Named("products"):              0xd2a7068a68ab9bd5,
		URL("", ""):                    0xe89cd67289eddaea,
		URL("/p", "page=2"):            0x968d2939a6444006,
		URL("/p", "b=%32&a=1"):         0x611dc303ad68df2a,
		URL("/me", "").OfUser("alice"): 0x8f5478d62383de74,
		Prefix("/api/p/"):              0x3221798234888b5c,
	} {
		if got != want {
			t.Errorf("got %#x, want %#x", got, want)
		}
	}
}
