/* Text from files and plug-ins, made fit to show. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include <stdio.h>

/* Writes valid UTF-8 on one line, whatever the locale: a control character or a stray byte becomes U+FFFD. */
void print_text(FILE *stream, const char *text);

/* The same, as the content of an XML element or attribute. */
void print_xml_text(FILE *stream, const char *text);

/* What print_text writes, for free(); NULL if memory runs out. */
char *clean_text(const char *text);

#endif
