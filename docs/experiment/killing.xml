<PhysiCell_settings version="1.14.2">
  <!-- A toy for PhysiCell's template project: wandering CD8 cells attack the tumour cells that they touch,
       and damage kills (rules.csv). Steps are coarse and nothing divides. It is no model of biology. -->
  <domain>
    <x_min>-40</x_min> <x_max>40</x_max> <dx>40</dx>
    <y_min>-40</y_min> <y_max>40</y_max> <dy>40</dy>
    <z_min>-20</z_min> <z_max>20</z_max> <dz>40</dz>
    <use_2D>true</use_2D>
  </domain>
  <overall>
    <max_time units="min">180</max_time>
    <time_units>min</time_units>
    <space_units>micron</space_units>
    <dt_diffusion units="min">0.5</dt_diffusion>
    <dt_mechanics units="min">0.5</dt_mechanics>
    <dt_phenotype units="min">6</dt_phenotype>
  </overall>
  <parallel><omp_num_threads>1</omp_num_threads></parallel>
  <save>
    <folder>output</folder>
    <full_data><interval units="min">30</interval><enable>true</enable></full_data>
    <SVG><interval units="min">180</interval><enable>false</enable></SVG>
    <legacy_data><enable>false</enable></legacy_data>
  </save>
  <options><virtual_wall_at_domain_edge>true</virtual_wall_at_domain_edge></options>
  <microenvironment_setup>
    <variable name="substrate" units="dimensionless" ID="0">
      <physical_parameter_set>
        <diffusion_coefficient units="micron^2/min">0</diffusion_coefficient>
        <decay_rate units="1/min">0</decay_rate>
      </physical_parameter_set>
      <initial_condition units="dimensionless">0</initial_condition>
      <Dirichlet_boundary_condition units="dimensionless" enabled="false">0</Dirichlet_boundary_condition>
    </variable>
    <options>
      <calculate_gradients>false</calculate_gradients>
      <track_internalized_substrates_in_each_agent>false</track_internalized_substrates_in_each_agent>
    </options>
  </microenvironment_setup>
  <cell_definitions>
    <!-- The others inherit from the first. -->
    <cell_definition name="other" ID="0">
      <phenotype>
        <cycle code="5" name="live">
          <phase_transition_rates units="1/min">
            <rate start_index="0" end_index="0" fixed_duration="false">0</rate>
          </phase_transition_rates>
        </cycle>
        <death>
          <model code="100" name="apoptosis"><death_rate units="1/min">0</death_rate></model>
          <model code="101" name="necrosis"><death_rate units="1/min">0</death_rate></model>
        </death>
      </phenotype>
    </cell_definition>
    <cell_definition name="tumour" ID="1" />
    <cell_definition name="CD8" ID="2">
      <phenotype>
        <mechanics>
          <cell_cell_adhesion_strength units="micron/min">0</cell_cell_adhesion_strength>
        </mechanics>
        <motility>
          <speed units="micron/min">0.5</speed>
          <persistence_time units="min">5</persistence_time>
          <migration_bias units="dimensionless">0</migration_bias>
          <options><enabled>true</enabled><use_2D>true</use_2D></options>
        </motility>
        <cell_interactions>
          <attack_rates><attack_rate name="tumour" units="1/min">0.1</attack_rate></attack_rates>
          <attack_damage_rate units="1/min">1</attack_damage_rate>
          <attack_duration units="min">30</attack_duration>
        </cell_interactions>
      </phenotype>
    </cell_definition>
  </cell_definitions>
  <cell_rules>
    <rulesets>
      <ruleset protocol="CBHG" version="3.0" format="csv" enabled="true">
        <folder>.</folder>
        <filename>rules.csv</filename>
      </ruleset>
    </rulesets>
  </cell_rules>
  <user_parameters>
    <number_of_cells type="int" units="none" description="random cells added per type">0</number_of_cells>
  </user_parameters>
</PhysiCell_settings>
