/* docs/operators.md ends with tables made from the operator table. With --write, this brings them up to date. */
#include "ops/op.h"
#include "os/system.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAGE "docs/operators.md"
#define MARKER "<!-- The rest is generated: build/test_cli_operators_page --write -->\n"

typedef struct entry {
    const char *domain;
    const kiln_op *row;
} entry;

static int in_order(const void *first, const void *second) {
    const entry *a = first, *b = second;
    const int by_domain = strcmp(a->domain, b->domain), by_name = strcmp(a->row->name, b->row->name);
    return by_domain ? by_domain : by_name ? by_name : a->row->since - b->row->since;
}

static bool on_host(const entry *e) { return e->row->place != KILN_ON_DEVICE && !e->row->lower_prologue; }

static bool same_operator(const entry *a, const entry *b) {
    return !strcmp(a->domain, b->domain) && !strcmp(a->row->name, b->row->name);
}

/* An operator's rows make one line, unless they run in different places. */
static void append_tables(kiln_text *text, const entry *entries, size_t count) {
    for (size_t i = 0, next; i < count; i = next) {
        const entry *e = &entries[i];
        if (!i || strcmp(e->domain, e[-1].domain) != 0)
            kiln_text_append(text, "\n## %s\n\n| Operator | Opsets | Runs on |\n|---|---|---|\n",
                             *e->domain ? e->domain : "ai.onnx");
        next = i + 1;
        while (next < count && same_operator(e, &entries[next]) && on_host(e) == on_host(&entries[next])) next++;
        const bool superseded = next < count && same_operator(e, &entries[next]);
        const int last = superseded ? entries[next].row->since - 1 : kiln_ops_newest_opset(e->domain);
        kiln_text_append(text, "| %s | %d", e->row->name, e->row->since);
        if (last > e->row->since) kiln_text_append(text, " to %d", last);
        kiln_text_append(text, " | %s |\n", on_host(e) ? "host" : "device");
    }
}

static char *read_page(void) {
    kiln_mapped_file file;
    assert_ok(kiln_file_map(PAGE, &file, &err));
    char *page = strndup((const char *)file.data, file.size);
    kiln_file_unmap(&file);
    assert_non_null(page);
    return page;
}

static char *updated(const char *page) {
    KILN_ARRAY_OF(entry) entries = {0};
    for (const kiln_op_family *const *family = kiln_op_families; *family; family++)
        for (size_t i = 0; i < (*family)->count; i++)
            assert_true(KILN_APPEND(entries, (entry){(*family)->domain, &(*family)->rows[i]}));
    if (entries.count) qsort(entries.items, entries.count, sizeof(entry), in_order);
    test_expect_words(page, MARKER);
    kiln_text text = {0};
    kiln_text_append(&text, "%.*s" MARKER, (int)(strstr(page, MARKER) - page), page);
    append_tables(&text, entries.items, entries.count);
    free(entries.items);
    assert_false(text.failed);
    return text.data;
}

static void write_page(void **state) {
    (void)state;
    char *page = read_page(), *current = updated(page);
    FILE *file = fopen(PAGE, "w");
    assert_non_null(file);
    assert_true(fputs(current, file) >= 0);
    assert_int_equal(fclose(file), 0);
    free(page);
    free(current);
}

static void the_page_is_current(void **state) {
    (void)state;
    char *page = read_page(), *current = updated(page);
    const bool same = !strcmp(page, current);
    const bool comparable = strstr(current, "| RegexFullMatch |") != NULL;
    free(page);
    free(current);
    if (!comparable) {
        puts("SKIPPED " PAGE ", which describes a build with PCRE2");
        skip();
    }
    if (!same) fail_msg("%s", PAGE " is out of date: run build/test_cli_operators_page --write");
}

int main(int argc, char **argv) {
    const bool write = argc > 1 && !strcmp(argv[1], "--write");
    const struct CMUnitTest tests[] = {{"the_page_is_current", write ? write_page : the_page_is_current}};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
