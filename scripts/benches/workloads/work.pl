# Patterns, hashes and sorting.
my $sum = 0;
for my $round (1 .. $ARGV[0]) {
    my %seen;
    for my $i (1 .. 50000) {
        my $word = sprintf('%x-%d', $i * 7919 % 10007, $round % 10);
        $seen{$1} += $2 if $word =~ /^(\w+)-(\d)$/;
    }
    $sum += length(join ',', sort { $seen{$a} <=> $seen{$b} or $a cmp $b } keys %seen);
}
print "$sum\n";
